#include "data/dataset/csv.h"

#include "data/dataset/names.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_COLUMNS = 256, /* those after these are ignored */
    MOST_TITLE_ROWS = 100
};

typedef struct scanner {
    const char *next;
    char separator;
    int line;
    char *room; /* for a row's cells; as long as the text */
} scanner;

typedef struct row {
    int line;
    int width; /* up to its last cell that is not empty */
    bool has_open_quote;
    const char *cells[MOST_COLUMNS];
} row;

typedef struct layout {
    int file, label, width;
} layout;

/* The length of the blank at the start of a text: a space, a tab, a no-break space or a BOM. */
static size_t blank_at(const char *text, char separator) {
    if (*text == ' ' || (*text == '\t' && separator != '\t'))
        return 1;
    if (!strncmp(text, "\xC2\xA0", 2))
        return 2;
    return !strncmp(text, "\xEF\xBB\xBF", 3) ? 3 : 0;
}

/* The length of all the blanks at the start of a text. */
static size_t leading_blanks(const char *text, char separator) {
    size_t length = 0;
    while (blank_at(text + length, separator))
        length += blank_at(text + length, separator);
    return length;
}

static const char *trim(char *cell) {
    cell += leading_blanks(cell, 0);
    char *end = cell; /* of the last character that is no blank */
    for (char *at = cell; *at; at += leading_blanks(at, 0)) {
        at++;
        end = at;
    }
    *end = '\0';
    return cell;
}

static bool ends_line(const char *at) {
    return *at == '\n' || (*at == '\r' && at[1] != '\n');
}

/* Copies what stands between quotes to `out`, and returns its end. Two quotes stand for one. */
static char *scan_quoted(scanner *s, row *r, char *out) {
    const char *at = s->next + 1;
    while (*at && (*at != '"' || at[1] == '"')) {
        if (ends_line(at))
            s->line++;
        *out++ = *at;
        at += *at == '"' ? 2 : 1;
    }
    if (*at == '"')
        at++;
    else
        r->has_open_quote = true;
    s->next = at;
    return out;
}

/* Copies a cell to `out`, and returns the place after its NUL. A quote counts only at its start. */
static char *scan_cell(scanner *s, row *r, char *out) {
    s->next += leading_blanks(s->next, s->separator);
    if (*s->next == '"')
        out = scan_quoted(s, r, out);
    size_t length = strcspn(s->next, (char[]){s->separator, '\r', '\n', '\0'});
    memcpy(out, s->next, length);
    out[length] = '\0';
    s->next += length;
    return out + length + 1;
}

static bool scan_row(scanner *s, row *r) {
    if (!*s->next)
        return false;
    s->line++;
    r->line = s->line;
    r->width = 0;
    r->has_open_quote = false;
    char *out = s->room;
    for (int column = 0;; column++) {
        char *cell = out;
        out = scan_cell(s, r, cell);
        if (column < MOST_COLUMNS) {
            r->cells[column] = trim(cell);
            if (*r->cells[column])
                r->width = column + 1;
        }
        if (*s->next != s->separator)
            break;
        s->next++;
    }
    if (*s->next == '\r')
        s->next++;
    if (*s->next == '\n')
        s->next++;
    return true;
}

static const char *cell_at(const row *r, int column) {
    return column < r->width ? r->cells[column] : "";
}

/* Whether a heading is the word, if case, spaces and underscores are ignored. */
static bool is_heading(const char *cell, const char *word) {
    for (; *cell; cell++) {
        if (strchr(" _-#", *cell))
            continue;
        int lower_case = *cell | 0x20;
        if (lower_case != *word)
            return false;
        word++;
    }
    return !*word;
}

/* The column that has the earliest of the headings; or -1. */
static int find_heading(const row *r, const char *const *words) {
    for (; *words; words++)
        for (int column = 0; column < r->width; column++)
            if (is_heading(r->cells[column], *words))
                return column;
    return -1;
}

static bool read_headings(const row *r, layout *columns) {
    static const char *const files[] = {"filename",  "file",  "filepath",  "path",
                                        "imagepath", "image", "imagename", NULL};
    static const char *const labels[] = {"label", "class", "classname", "category", NULL};
    *columns = (layout){find_heading(r, files), find_heading(r, labels), r->width};
    return columns->file >= 0 && columns->label >= 0;
}

/* Without headings, a row is an image's name and one other cell. */
static bool guess_columns(const row *r, layout *columns) {
    int images = 0, others = 0;
    *columns = (layout){.width = r->width};
    for (int column = 0; column < r->width; column++) {
        if (lf_is_image_name(r->cells[column])) {
            columns->file = column;
            images++;
        } else if (*r->cells[column]) {
            columns->label = column;
            others++;
        }
    }
    return images == 1 && others == 1;
}

typedef bool layout_fn(const row *r, layout *columns);

/* Tries each separator on the first rows, until one of them shows the layout. Then `found` is a
 * scanner that stands before that row. */
static bool find_layout(scanner start, layout_fn *shows_layout, layout *columns, scanner *found) {
    for (const char *separator = "\t;,|"; *separator; separator++) {
        scanner s = start;
        s.separator = *separator;
        for (int i = 0; i < MOST_TITLE_ROWS; i++) {
            row r;
            *found = s;
            if (!scan_row(&s, &r))
                break;
            if (shows_layout(&r, columns))
                return true;
        }
    }
    return false;
}

/* Leaves the scanner at the first row of data, past titles and headings. Headings are looked for
 * with every separator before any guess. */
static bool find_columns(lf_source source, scanner *s, layout *columns) {
    const scanner start = *s;
    if (find_layout(start, read_headings, columns, s)) {
        row headings;
        scan_row(s, &headings);
        return true;
    }
    if (find_layout(start, guess_columns, columns, s))
        return true;
    return LF_REFUSE(source, FORMAT, "it has no columns headed \"filename\" and \"label\"");
}

static bool is_data(const row *r, layout columns) {
    if (r->width == 0)
        return false;
    if (lf_is_image_name(cell_at(r, columns.file)))
        return true;
    return *r->cells[0] != '#' && !read_headings(r, &columns); /* joined lists repeat those */
}

static bool read_rows(lf_source source, scanner *s, lf_row_fn *visit, void *user) {
    layout columns;
    if (!find_columns(source, s, &columns))
        return false;
    bool has_rows = false;
    for (row r; scan_row(s, &r);) {
        const char *file = cell_at(&r, columns.file), *label = cell_at(&r, columns.label);
        if (r.has_open_quote)
            return LF_REFUSE(source, FORMAT, "line %d has a quote that is never closed", r.line);
        if (!is_data(&r, columns))
            continue;
        if (r.width > columns.width)
            return LF_REFUSE(
                source, FORMAT,
                "line %d has more cells than the first: put a name with '%c' in quotes", r.line,
                s->separator);
        if (!*file || !*label)
            return LF_REFUSE(source, FORMAT, "line %d has \"%.200s\", but no %s", r.line,
                             *file ? file : label, *file ? "label" : "file name");
        if (!visit(user, r.line, file, label))
            return false;
        has_rows = true;
    }
    if (!has_rows)
        return LF_REFUSE(source, FORMAT, "it lists no images");
    return true;
}

bool lf_read_list(lf_source source, const char *bytes, size_t size, lf_row_fn *visit, void *user) {
    if (size >= 4 && !memcmp(bytes, "PK\3\4", 4))
        return LF_REFUSE(source, FORMAT, "it is a spreadsheet or an archive: save it as CSV");
    char *text = lf_to_utf8(source, bytes, size, LF_FILE_CONTENTS);
    char *room = text ? lf_data_allocate(source, strlen(text) + 1, 1) : NULL;
    bool fine = room && read_rows(source, &(scanner){text, .room = room}, visit, user);
    free(text);
    free(room);
    return fine;
}
