#include "data/labelled/headings.h"

#include "data/labelled/labelled.h"

#include <stdlib.h>
#include <string.h>

enum {
    SAMPLED_ROWS = 200
};

static bool is_content(const lf_row *r) {
    return r->width > 0 && !r->is_comment;
}

static int ascending(const void *x, const void *y) {
    return *(const int *)x - *(const int *)y;
}

/* The median width of the later half of the first rows, which is past any titles. */
static int usual_width(lf_scanner s) {
    int widths[SAMPLED_ROWS], count = 0;
    for (lf_row r; count < SAMPLED_ROWS && lf_scan_row(&s, &r);)
        if (is_content(&r))
            widths[count++] = r.width;
    int *later = widths + count / 2, sampled = count - count / 2;
    qsort(later, (size_t)sampled, sizeof *later, ascending);
    return count ? later[sampled / 2] : 0;
}

static int filled_cells(const lf_row *r) {
    int count = 0;
    for (int column = 0; column < r->width; column++)
        count += *r->cells[column] != '\0';
    return count;
}

static int find_label(const lf_row *r, const char *wanted) {
    static const char *const usual[] = {"label",      "labels",    "class",    "target",
                                        "classlabel", "classname", "category", "species",
                                        "outcome",    "y",         NULL};
    return lf_find_heading(r, wanted ? (const char *[]){wanted, NULL} : usual);
}

/* Whether the cells count 0, 1, 2 and so on, as pandas heads columns that have no names. */
static bool counts_up(const lf_row *r) {
    int first = *lf_cell(r, 0) ? 0 : 1;
    for (int column = first; column < r->width; column++) {
        char number[16];
        snprintf(number, sizeof number, "%d", column - first);
        if (strcmp(r->cells[column], number) != 0)
            return false;
    }
    return true;
}

static bool looks_like_data(const lf_row *r) {
    int numbers = 0;
    for (int column = 0; column < r->width; column++)
        numbers += lf_is_number(r->cells[column]);
    return 2 * numbers >= filled_cells(r) && !counts_up(r);
}

/* Each of these tells whether a row starts a table of this width. They are tried in this order. */
typedef bool start_fn(const lf_row *r, int width, const char *wanted);

static bool is_full(const lf_row *r, int width, const char *wanted) {
    (void)wanted;
    return r->width >= width && 2 * filled_cells(r) > width;
}

static bool has_label(const lf_row *r, int width, const char *wanted) {
    bool is_number = wanted && lf_is_number(wanted);
    return r->width > 1 && 2 * filled_cells(r) > width && find_label(r, wanted) >= 0 &&
           !(is_number && looks_like_data(r));
}

static bool is_full_with_label(const lf_row *r, int width, const char *wanted) {
    return is_full(r, width, wanted) && has_label(r, width, wanted);
}

/* Tries the separators, and leaves `s` with the first that gives such a row, which `r` then is. */
static bool find_start(lf_scanner *s, const char *separators, start_fn *starts, const char *wanted,
                       int narrowest, lf_row *r) {
    for (; *separators; separators++) {
        s->separator = *separators;
        int width = usual_width(*s);
        lf_scanner ahead = *s;
        for (int i = 0; width >= narrowest && i < SAMPLED_ROWS && lf_scan_row(&ahead, r); i++)
            if (is_content(r) && starts(r, width, wanted))
                return true;
    }
    return false;
}

static bool refuse_label(lf_source source, const lf_row *r, const lf_table_form *form) {
    const char *wanted = source.options->label;
    if (!form->has_headings)
        return LF_REFUSE(
            source, FORMAT,
            "it has no headings: give --label the number of the labels' column, 1 to %d",
            form->width);
    lf_names headings = {0};
    for (int column = 0; column < r->width; column++)
        lf_add_name(&headings, "\"%.40s\"", r->cells[column]);
    return LF_REFUSE(source, FORMAT,
                     "line %d has no column headed \"%.60s\": give --label one of %s", r->line,
                     wanted ? wanted : "label", headings.text);
}

bool lf_find_table_form(lf_source source, lf_scanner *s, lf_table_form *form) {
    const char *wanted = source.options->label;
    lf_row r;
    bool is_headed = find_start(s, "\t;,|", is_full_with_label, wanted, 2, &r) ||
                     find_start(s, "\t;,|", has_label, wanted, 2, &r);
    if (!is_headed && !find_start(s, "\t;,| ", is_full, wanted, 2, &r) &&
        !find_start(s, "\t", is_full, wanted, 1, &r))
        return LF_REFUSE(source, FORMAT, "it has no rows");
    if (r.width == s->most_cells)
        return LF_REFUSE(source, FORMAT, "line %d is over the limit of 10,000 columns", r.line);
    is_headed = is_headed || has_label(&r, r.width, wanted) || !looks_like_data(&r);
    *form = (lf_table_form){r.line, r.width, -1, -1, is_headed};
    if (is_headed) {
        form->label = find_label(&r, wanted);
        form->split = lf_find_heading(&r, (const char *[]){"split", NULL});
    }
    char *end = NULL;
    long number = wanted ? strtol(wanted, &end, 10) : 0;
    if (form->label < 0 && number >= 1 && number <= r.width && !*end)
        form->label = (int)number - 1;
    if (form->split == form->label)
        form->split = -1;
    return form->label >= 0 || source.options->unlabelled || refuse_label(source, &r, form);
}
