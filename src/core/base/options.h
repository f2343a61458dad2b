/* The option structs of the public API, which start with their size and grow only at the end. */
#ifndef LF_OPTIONS_H
#define LF_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>

/* Copies a user's option struct, of any release's size, into `size` zeroed bytes at `to`. Null
 * gives the defaults. False with the error recorded. */
bool lf_read_options(void *to, size_t size, const void *from, const char *function);

#endif
