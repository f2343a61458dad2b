/* Reading a CSV table's rows: each is an example, with a label. */
#include "data/dataset/doubts.h"
#include "data/dataset/names.h"
#include "data/labelled/headings.h"
#include "data/labelled/labelled.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_ROWS = 2 * 1000 * 1000,
    MOST_COLUMNS = 10 * 1000,
    LONGEST_CELL = 1 << 16
};

/* The rows are scanned twice: to check and count them, and to keep them. */
typedef struct table {
    lf_source source;
    lf_labelled *set;
    lf_table_form form;
    const char **written; /* [width]: the headings as they stand, or "" */
    int features;
    int64_t count, index; /* of the rows that are kept, and of all that are data */
    lf_names titles, unlabelled, odd_labels;

    bool keeps;
    const char **cells, **labels;
    loft_split *splits;
    int64_t *rows;
    int *lines;
    json_t *known_labels; /* each as it is written, with its number among the uses */
    lf_label_use *uses;
} table;

static bool is_feature(const table *t, int column) {
    return column != t->form.label && column != t->form.split;
}

static bool check_limits(const table *t, const lf_row *r) {
    if (r->count > MOST_COLUMNS)
        return LF_REFUSE(t->source, FORMAT, "line %d is over the limit of 10,000 columns", r->line);
    if (t->index >= MOST_ROWS)
        return LF_REFUSE(t->source, FORMAT, "line %d is over the limit of 2,000,000 rows", r->line);
    for (int column = 0; r->bytes > LONGEST_CELL && column < r->width; column++)
        if (strlen(r->cells[column]) > LONGEST_CELL)
            return LF_REFUSE(t->source, FORMAT, "line %d has a cell over the limit of 64 KiB",
                             r->line);
    return true;
}

static bool repeats_headings(const table *t, const lf_row *r) {
    for (int column = 0; column < t->form.width; column++)
        if (strcmp(lf_cell(r, column), t->written[column]) != 0)
            return false;
    return true;
}

/* A whole number loses a fraction of zeros, which a program adds when it takes a column for floats.
 * For free(); or null. */
static char *plain_label(lf_source source, const char *cell) {
    char *label = lf_composed(source, cell, LF_UTF8_TEXT);
    if (!label)
        return NULL;
    char *digits = label + (*label == '-'), *mark = digits + strspn(digits, "0123456789");
    bool is_thousand = strlen(mark) == strlen(",000") && *mark == ',';
    if (mark > digits && (*mark == '.' || *mark == ',') && mark[1] && !is_thousand &&
        !mark[1 + strspn(mark + 1, "0")])
        *mark = '\0';
    return label;
}

/* The set's one copy of a row's label; or null. */
static const char *keep_label(table *t, const char *cell, int line) {
    json_t *number = json_object_get(t->known_labels, cell);
    if (number)
        return t->uses[json_integer_value(number)].label;
    int64_t count = (int64_t)json_object_size(t->known_labels);
    lf_label_use *more = lf_data_grow(t->source, t->uses, count, sizeof *more);
    if (!more)
        return NULL;
    t->uses = more;
    more[count] = (lf_label_use){lf_own(t->source, t->set, plain_label(t->source, cell)), line};
    if (json_object_set_new_nocheck(t->known_labels, cell, json_integer(count)) != 0) {
        LF_REFUSE(t->source, MEMORY, "out of memory for the labels");
        return NULL;
    }
    if (*cell && lf_is_missing(cell))
        lf_add_name(&t->odd_labels, "\"%s\" on line %d", cell, line);
    return more[count].label;
}

static bool keep_row(table *t, const lf_row *r) {
    const char **cells = t->cells + t->count * t->features, *split = lf_cell(r, t->form.split);
    for (int column = 0; column < t->form.width; column++)
        if (is_feature(t, column))
            *cells++ = lf_is_missing(lf_cell(r, column)) ? "" : lf_cell(r, column);
    t->labels[t->count] = keep_label(t, lf_cell(r, t->form.label), r->line);
    t->splits[t->count] = lf_split_named(split, (int)strlen(split));
    t->rows[t->count] = t->index;
    t->lines[t->count] = r->line;
    return t->labels[t->count] != NULL;
}

static bool take_row(table *t, const lf_row *r, char separator) {
    if (r->width > t->form.width || r->count < t->form.width)
        return LF_REFUSE(
            t->source, FORMAT, "line %d has %d cell%s between '%s', but line %d has %d", r->line,
            r->width > t->form.width ? r->width : r->count, lf_plural(r->count),
            separator == '\t' ? "\\t" : (char[]){separator, 0}, t->form.line, t->form.width);
    if (!*lf_cell(r, t->form.label) && !t->source.options->unlabelled) {
        if (!t->keeps)
            lf_add_name(&t->unlabelled, "%d", r->line);
    } else {
        if (t->keeps && !keep_row(t, r))
            return false;
        t->count++;
    }
    t->index++;
    return true;
}

static bool take_headings(table *t, const lf_row *r) {
    for (int column = 0; column < t->form.width; column++) {
        const char *cell = t->form.has_headings ? lf_cell(r, column) : "";
        t->written[column] = lf_own(t->source, t->set, lf_data_text(t->source, "%s", cell));
        if (!t->written[column])
            return false;
    }
    return true;
}

/* The cells that are kept stay in the scanner's room, one row after another. */
static bool scan_rows(table *t, lf_scanner s) {
    t->count = 0;
    t->index = 0;
    for (lf_row r; lf_scan_row(&s, &r);) {
        if (!lf_check_quotes(t->source, &r) || !check_limits(t, &r))
            return false;
        if (r.line == t->form.line && !t->keeps && !take_headings(t, &r))
            return false;
        if (r.width == 0 || (r.line >= t->form.line && repeats_headings(t, &r)))
            continue;
        bool is_remark =
            r.is_comment || (r.width == 1 && *r.cells[0] == '#' && r.count < t->form.width);
        if (r.line < t->form.line || is_remark) {
            if (!t->keeps)
                lf_add_name(&t->titles, "%d", r.line);
            continue;
        }
        if (!take_row(t, &r, s.separator))
            return false;
        s.room += t->keeps ? r.bytes : 0;
    }
    return true;
}

static bool check_rows(const table *t) {
    const lf_names *bad = &t->unlabelled;
    if (bad->count > 0 && (!t->source.options->skip_bad || t->count == 0))
        return LF_REFUSE(t->source, FORMAT, "there is no label on line%s %s", lf_plural(bad->count),
                         bad->text);
    if (bad->count > 0)
        lf_note(t->source, LOFT_NOTE_BAD_EXAMPLE, "there is no label on line%s %s",
                lf_plural(bad->count), bad->text);
    if (t->count == 0)
        return LF_REFUSE(t->source, FORMAT, "it has no rows below its headings");
    return t->features > 0 || LF_REFUSE(t->source, FORMAT, "it has no column besides the labels");
}

/* A column without a heading is named by its number. */
static bool name_columns(const table *t, json_t *taken) {
    const char **headings = lf_allocate_in(t->source, t->set, t->features, sizeof *headings);
    t->set->view.headings = headings;
    for (int column = 0; headings && column < t->form.width; column++) {
        const char *written = t->written[column];
        char *name = *written ? lf_composed(t->source, written, LF_UTF8_TEXT)
                              : lf_data_text(t->source, "column %d", column + 1);
        if (!lf_own(t->source, t->set, name))
            return false;
        if (json_object_get(taken, name))
            return LF_REFUSE(t->source, FORMAT, "line %d has two columns headed \"%.100s\"",
                             t->form.line, name);
        if (json_object_set_new_nocheck(taken, name, json_true()) != 0)
            return LF_REFUSE(t->source, MEMORY, "out of memory for the headings");
        if (is_feature(t, column))
            *headings++ = name;
    }
    return headings != NULL;
}

static bool make_room(table *t) {
    lf_labelled *set = t->set;
    t->cells = lf_allocate_in(t->source, set, t->count * t->features, sizeof *t->cells);
    t->labels = lf_allocate_in(t->source, set, t->count, sizeof *t->labels);
    t->splits = lf_allocate_in(t->source, set, t->count, sizeof *t->splits);
    t->rows = lf_allocate_in(t->source, set, t->count, sizeof *t->rows);
    t->lines = lf_allocate_in(t->source, set, t->count, sizeof *t->lines);
    t->keeps = true;
    set->view = (loft_labelled){
        t->count,        LOFT_DIMS(t->features), .labels = t->labels, .splits = t->splits,
        .rows = t->rows, .cells = t->cells,      .lines = t->lines};
    return t->cells && t->labels && t->splits && t->rows && t->lines;
}

static void note_table(const table *t) {
    lf_note_names(t->source, "passed over lines that are titles or comments", &t->titles);
    lf_note_names(t->source, "classes that look like missing labels", &t->odd_labels);
    char labels[160] = "";
    if (t->form.label >= 0)
        snprintf(labels, sizeof labels, ", and labels in column %d%s%.100s", t->form.label + 1,
                 t->form.has_headings ? ": " : "", t->written[t->form.label]);
    lf_note(t->source, LOFT_NOTE_SUMMARY, "read %" PRId64 " row%s of %d column%s%s", t->count,
            lf_plural(t->count), t->features, lf_plural(t->features), labels);
}

/* `taken` is an empty set, for the headings. */
static bool read_table(table *t, lf_scanner *s, json_t *taken) {
    if (!lf_find_table_form(t->source, s, &t->form))
        return false;
    t->features = t->form.width - (t->form.label >= 0) - (t->form.split >= 0);
    t->written = lf_allocate_in(t->source, t->set, t->form.width, sizeof *t->written);
    if (!t->written || !scan_rows(t, *s) || !check_rows(t) || !make_room(t) ||
        !name_columns(t, taken) || !scan_rows(t, *s))
        return false;
    char *room = s->room;
    s->room = NULL;
    if (!lf_own(t->source, t->set, room) || !lf_read_numbers(t->source, t->set, s->separator) ||
        !lf_check_spellings(t->source, t->uses, (int64_t)json_object_size(t->known_labels)))
        return false;
    note_table(t);
    return true;
}

bool lf_read_table(lf_source source, const char *bytes, size_t size, lf_labelled *set) {
    table t = {source, set, .known_labels = json_object()};
    json_t *taken = json_object();
    lf_scanner s;
    bool fine = lf_scanner_open(source, &s, bytes, size, LF_UTF8_TEXT, MOST_COLUMNS + 1) &&
                read_table(&t, &s, taken);
    lf_scanner_close(&s);
    json_decref(taken);
    json_decref(t.known_labels);
    free(t.uses);
    return fine;
}
