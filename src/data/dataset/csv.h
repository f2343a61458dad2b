/* CSV lists of images and their labels: which columns they have, and which rows are data. */
#ifndef LF_CSV_H
#define LF_CSV_H

#include "data/io/support.h"

/* The texts are UTF-8 and trimmed. */
typedef struct lf_list_row {
    int line;          /* from 1 */
    const char *file;  /* not empty. In a list without labels, it can be a class's folder. */
    const char *label; /* not empty; null in a list without labels */
    const char *split; /* "" if it gives none */
} lf_list_row;

typedef bool lf_row_fn(void *user, const lf_list_row *row);

/* Visits each row, and stops at the first failure. A list without rows is one. The lines of titles
 * and comments are added to `passed_over`. */
bool lf_read_list(lf_source source, const char *bytes, size_t size, lf_row_fn *visit, void *user,
                  lf_names *passed_over);

#define LF_NO_COLUMNS "it has no columns headed \"filename\" and \"label\""

#endif
