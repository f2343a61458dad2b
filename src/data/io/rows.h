/* The rows and cells of a CSV text, as people and spreadsheets save it. */
#ifndef LF_DATA_ROWS_H
#define LF_DATA_ROWS_H

#include "data/io/text.h"

/* Copy it to come back to a place. The copies share the room for a row. */
typedef struct lf_scanner {
    const char *next;
    char separator;
    int line;           /* the last that has been read, from 1 */
    int most_cells;     /* of a row; those after them are only counted */
    char *text, *room;  /* all the text, and as much room for cells */
    const char **cells; /* [most_cells] */
} lf_scanner;

/* Its cells are unquoted and trimmed, and last until the next row is scanned. */
typedef struct lf_row {
    int line;
    int count; /* of its cells */
    int width; /* up to its last cell that is kept and not empty */
    bool has_open_quote;
    bool has_stray_quote; /* one that takes in other lines, and closes in the middle of a cell */
    bool is_comment;      /* it starts with # and a blank */
    const char *const *cells;
    size_t bytes; /* that the cells take of the scanner's room */
} lf_row;

/* Decodes a file's bytes, and stands before the first row. Close it after a failure too. */
bool lf_scanner_open(lf_source source, lf_scanner *s, const char *bytes, size_t size,
                     lf_text_origin origin, int most_cells);
void lf_scanner_close(const lf_scanner *s);

/* False past the last row. */
bool lf_scan_row(lf_scanner *s, lf_row *r);

/* Refuses a row whose quotes are open or stray. */
bool lf_check_quotes(lf_source source, const lf_row *r);

static inline const char *lf_cell(const lf_row *r, int column) {
    return column >= 0 && column < r->width ? r->cells[column] : "";
}

/* Whether a heading is the word, if case, spaces and underscores are ignored. */
bool lf_is_heading(const char *cell, const char *word);

/* The column that has the earliest of the words, which end with null; or -1. */
int lf_find_heading(const lf_row *r, const char *const *words);

/* Whether a cell says that its value is missing, as "NA" and "#N/A" do. */
bool lf_is_missing(const char *cell);

#endif
