#include "data/dataset/csv.h"

#include "data/dataset/names.h"
#include "data/io/rows.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_COLUMNS = 256, /* those after these are ignored */
    MOST_TITLE_ROWS = 100
};

/* A column that the list lacks is -1. */
typedef struct layout {
    int file, label, split, width;
    bool is_spaced; /* its one cell is a path, a space and a label, as in Caffe's lists */
    const char *label_heading; /* that the user has given, or null */
} layout;

static bool is_comment(const lf_row *r, int file) {
    return r->is_comment || (*lf_cell(r, 0) == '#' && !lf_is_image_name(lf_cell(r, file)));
}

/* Each of these tells whether a row shows a layout, and fills it in. */
typedef bool layout_fn(const lf_row *r, layout *columns);

static bool has_file_heading(const lf_row *r, layout *columns) {
    static const char *const files[] = {"filename", "file",      "filepath", "path", "imagepath",
                                        "image",    "imagename", "imageid",  "img",  "imgname",
                                        "imgpath",  "fname",     "photo",    "id",   NULL};
    static const char *const labels[] = {"label",  "class",  "classname", "category", "labelname",
                                         "labels", "target", "classid",   NULL};
    static const char *const splits[] = {"split", "set", "subset", "partition", "phase", NULL};
    const char *wanted = columns->label_heading;
    *columns = (layout){lf_find_heading(r, files), lf_find_heading(r, labels),
                        lf_find_heading(r, splits), r->width, .label_heading = wanted};
    if (wanted)
        columns->label = lf_find_heading(r, (const char *[]){wanted, NULL});
    return columns->file >= 0;
}

static bool has_headings(const lf_row *r, layout *columns) {
    return has_file_heading(r, columns) && columns->label >= 0;
}

/* Without headings, a row is an image's name and one other cell. */
static bool has_image_and_label(const lf_row *r, layout *columns) {
    int images = 0, others = 0;
    *columns = (layout){.split = -1, .width = r->width};
    for (int column = 0; column < r->width; column++) {
        if (lf_is_image_name(r->cells[column])) {
            columns->file = column;
            images++;
        } else if (*r->cells[column]) {
            columns->label = column;
            others++;
        }
    }
    return images == 1 && others == 1 && !r->is_comment;
}

/* The space that follows an image's name in a cell; or null. */
static const char *space_after_image(const char *cell) {
    for (const char *dot = strchr(cell, '.'); dot; dot = strchr(dot + 1, '.')) {
        char extension[8];
        size_t length = strcspn(dot + 1, " .") + 1;
        snprintf(extension, sizeof extension, "%.*s", (int)length, dot);
        if (dot[length] == ' ' && lf_is_image_name(extension))
            return dot + length;
    }
    return NULL;
}

static bool has_spaced_label(const lf_row *r, layout *columns) {
    *columns = (layout){0, 1, -1, 2, .is_spaced = true};
    return r->width == 1 && !r->is_comment && space_after_image(r->cells[0]);
}

static bool has_one_name(const lf_row *r, layout *columns) {
    *columns = (layout){0, -1, -1, 1};
    return r->width == 1 && !is_comment(r, 0) && !strpbrk(r->cells[0], ",;|");
}

/* Tries each separator on the first rows, until one shows the layout. Returns its line, or 0. */
static int try_layout(lf_scanner *start, layout_fn *shows_layout, layout *columns) {
    for (const char *separator = "\t;,|"; *separator; separator++) {
        start->separator = *separator;
        lf_scanner s = *start;
        lf_row r;
        for (int i = 0; i < MOST_TITLE_ROWS && lf_scan_row(&s, &r); i++)
            if (shows_layout(&r, columns))
                return r.line;
    }
    return 0;
}

/* Sets the scanner's separator, and returns the line that shows the layout, or 0. Each form is
 * looked for with every separator before the next. */
static int find_layout(lf_scanner *s, layout *columns) {
    layout_fn *const forms[] = {has_headings, has_image_and_label, has_spaced_label,
                                has_file_heading, has_one_name};
    size_t count = columns->label_heading ? 1 : sizeof forms / sizeof *forms;
    int line = 0;
    for (size_t i = 0; !line && i < count; i++)
        line = try_layout(s, forms[i], columns);
    return line;
}

/* The cell lies in the scanner's room, so it can be cut in two there. */
static void split_at_space(const lf_scanner *s, lf_row *r) {
    char *space = r->width == 1 ? (char *)space_after_image(r->cells[0]) : NULL;
    if (!space)
        return;
    *space = '\0';
    s->cells[1] = space + 1 + strspn(space + 1, " ");
    r->width = 2;
}

/* Before the line that shows the layout, a row is a title unless it names an image. It then comes
 * from a list without headings, or lacks its label. */
static bool is_early_data(const lf_row *r, layout *columns) {
    layout own;
    if (has_image_and_label(r, &own)) {
        *columns = own;
        return true;
    }
    const char *file = lf_cell(r, columns->file);
    return lf_is_image_name(file) && (r->count > 1 || !strchr(file, ' '));
}

static bool check_row(lf_source source, const lf_row *r, const lf_list_row *row, int width,
                      char separator) {
    if (!lf_check_quotes(source, r))
        return false;
    if (r->width > width)
        return LF_REFUSE(source, FORMAT,
                         "line %d has more cells than the first: put a name with '%c' in quotes",
                         r->line, separator);
    if (!*row->file)
        return LF_REFUSE(source, FORMAT, "line %d has \"%.200s\", but no file name", r->line,
                         row->label ? row->label : lf_cell(r, r->width - 1));
    if (row->label && !*row->label)
        return LF_REFUSE(source, FORMAT, "line %d has \"%.200s\", but no label", r->line,
                         row->file);
    const char *line_end = row->label ? strpbrk(row->label, "\r\n") : NULL;
    if (line_end && strchr(line_end, separator))
        return lf_check_quotes(source, &(lf_row){r->line, .has_stray_quote = true});
    return true;
}

/* Joined lists repeat their headings, which can then be in another order. */
static bool takes_headings(const lf_row *r, layout *columns) {
    layout own = *columns;
    if (!has_file_heading(r, &own) || (own.label < 0) != (columns->label < 0) ||
        lf_is_image_name(lf_cell(r, columns->file)))
        return false;
    *columns = own;
    return true;
}

static bool read_rows(lf_source source, lf_scanner *s, lf_row_fn *visit, void *user,
                      lf_names *passed_over) {
    const char *wanted = source.options ? source.options->label : NULL;
    layout columns = {.label_heading = wanted};
    int first_line = find_layout(s, &columns);
    if (!first_line && wanted)
        return LF_REFUSE(source, FORMAT, "it has no columns headed \"filename\" and \"%.100s\"",
                         wanted);
    if (!first_line)
        return LF_REFUSE(source, FORMAT, LF_NO_COLUMNS);
    bool has_rows = false;
    for (lf_row r; lf_scan_row(s, &r);) {
        if (columns.is_spaced)
            split_at_space(s, &r);
        if (r.width == 0 || (r.line >= first_line && takes_headings(&r, &columns)))
            continue;
        layout own = columns;
        if (is_comment(&r, own.file) || (r.line < first_line && !is_early_data(&r, &own))) {
            lf_add_name(passed_over, "%d", r.line);
            if (!lf_check_quotes(source, &r))
                return false;
            continue;
        }
        lf_list_row row = {r.line, lf_cell(&r, own.file),
                           own.label < 0 ? NULL : lf_cell(&r, own.label), lf_cell(&r, own.split)};
        if (!check_row(source, &r, &row, own.width, s->separator) || !visit(user, &row))
            return false;
        has_rows = true;
    }
    return has_rows || LF_REFUSE(source, FORMAT, "it lists no images");
}

bool lf_read_list(lf_source source, const char *bytes, size_t size, lf_row_fn *visit, void *user,
                  lf_names *passed_over) {
    lf_scanner s;
    bool fine = lf_scanner_open(source, &s, bytes, size, LF_IMAGE_LIST, MOST_COLUMNS) &&
                read_rows(source, &s, visit, user, passed_over);
    lf_scanner_close(&s);
    return fine;
}
