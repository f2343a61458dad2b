/* Finding a table's separator, its headings and its column of labels. */
#ifndef LF_HEADINGS_H
#define LF_HEADINGS_H

#include "data/io/rows.h"

/* A column that the table lacks is -1. */
typedef struct lf_table_form {
    int line;  /* of its headings, or of its first row if it has none */
    int width; /* in cells */
    int label, split;
    bool has_headings;
} lf_table_form;

/* Sets the scanner's separator, and does not move it. Fails without a column of labels, unless the
 * source's options need none. */
bool lf_find_table_form(lf_source source, lf_scanner *s, lf_table_form *form);

#endif
