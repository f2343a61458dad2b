/* Reading the files of a listing. */
#ifndef LF_READING_H
#define LF_READING_H

#include "data/dataset/files.h"

/* Reads files in any order, but those of an archive fastest in the order of their entries. Start
 * it as zero, and close its archive at the end. */
typedef struct lf_cursor {
    const char *path;
    lf_archive archive;
} lf_cursor;

/* A file's bytes, for free(); or null. One that is in no archive does not touch the cursor. */
uint8_t *lf_read_file(lf_source source, lf_cursor *cursor, const lf_file *file, int64_t *size);

#endif
