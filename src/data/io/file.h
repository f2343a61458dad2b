/* Opening a file to read, telling what kind it is, and saving one. */
#ifndef LF_DATA_FILE_H
#define LF_DATA_FILE_H

#include "data/io/support.h"

/* Opens a regular file to read; or null. */
FILE *lf_open_file(lf_source source, int64_t *size);

/* The next byte, which stays unread; or EOF. */
int lf_peek_byte(FILE *file);

/* The most bytes that a compressed file of this size may expand to. */
int64_t lf_most_expansion(int64_t size);
#define LF_EXPANSION_LIMITS "1100 times its size, and past 1 GiB 100 times"

#define LF_PICKLE_ADVICE "loft's scripts/convert-pickles.py converts the field's image sets"

/* Refuses a file that is not `expected`, and tells from its first bytes what it is instead. */
bool lf_refuse_format(lf_source source, FILE *file, const char *expected);

/* Records its own error if it fails. */
typedef bool lf_contents_fn(lf_source source, FILE *file, void *user);

/* Replaces the source's file all at once, as lf_replace_file does, or records an error. */
bool lf_save_file(lf_source source, lf_contents_fn *write_contents, void *user);

#endif
