/* A page of HTML that needs no other file and no script. Failures are recorded as loft's errors. */
#ifndef EXAMPLES_PAGE_H
#define EXAMPLES_PAGE_H

#include "common/pixels.h"
#include "common/plot.h"

/* Writes all up to the first heading, and all after the last element. The style has these classes:
 * `cards` for a grid of figures, `strip` for a row of small ones, `wide` for a box that scrolls,
 * `number`, `faint`, `warning`, and `good` and `bad` for a colour. */
void start_page(FILE *file, const char *title);
void end_page(FILE *file);

/* Any bytes as text, also within an attribute's double quotes. */
void write_html_text(FILE *file, const char *text);

/* <tag>text</tag> */
void write_element(FILE *file, const char *tag, const char *text);

/* The share is from 0 to 1. */
void write_bar(FILE *file, double share);

/* An example's name: its path, or its row's index. */
void write_example_title(FILE *file, const example_set *set, int64_t example);

/* That as a <td>, with its line if it is a table's. */
void write_example_cell(FILE *file, const example_set *set, int64_t example);

/* An <img> of an example of a set of images. */
void write_picture(FILE *file, const example_set *set, int64_t example, pixel_range range);

/* For a set of features: a <th> for each of its first columns, and a <td> for each of those. */
void write_feature_headings(FILE *file, const example_set *set);
void write_feature_cells(FILE *file, const example_set *set, int64_t example);

#endif
