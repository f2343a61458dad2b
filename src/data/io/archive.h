/* Reading a zip or tar archive's entries in turn. */
#ifndef LF_ARCHIVE_H
#define LF_ARCHIVE_H

#include "data/io/file.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>
#include <zlib.h>

typedef struct lf_archive {
    struct archive *reader;
    FILE *file;
    gzFile gzip; /* zlib unpacks a gzipped one, since libarchive does not check gzip's CRC */
    char *block; /* of what it has unpacked */
    locale_t utf8;
    struct archive_entry *entry; /* the present one; null past the last */
    int64_t number;              /* of that entry, from 0 */
    int64_t allowance;           /* how many more bytes it may expand to */
} lf_archive;

/* `expected` names the kind of file, for a refusal. It must not move while it is open. Close it
 * after a failure too. */
bool lf_archive_open(lf_source source, lf_archive *archive, const char *expected);
void lf_archive_close(lf_archive *archive);

/* Moves to the next entry. Fails if the size that it declares is over the limit on expansion.
 * Past the last, it checks a gzipped archive's CRC. */
bool lf_archive_next(lf_source source, lf_archive *archive);

/* The entry's next `size` bytes; and that no more follow, which checks a zip entry's CRC. */
bool lf_archive_read(lf_source source, lf_archive *archive, void *bytes, int64_t size);
bool lf_archive_finish_entry(lf_source source, lf_archive *archive);

/* libarchive converts names to and from the thread's locale, and C's has only ASCII. This one is
 * for uselocale, which takes null as no change. */
static inline locale_t lf_new_utf8_locale(void) {
    return newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

#endif
