/* CSV lists of images and their labels, as people and spreadsheets save them. */
#ifndef LF_CSV_H
#define LF_CSV_H

#include "data/io/support.h"

/* Both texts are UTF-8, trimmed and not empty. Lines count from 1. */
typedef bool lf_row_fn(void *user, int line, const char *file, const char *label);

/* Visits each row, and stops at the first failure. A list without rows is one. */
bool lf_read_list(lf_source source, const char *bytes, size_t size, lf_row_fn *visit, void *user);

#endif
