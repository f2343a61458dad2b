#include "common/columns.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    FARTHEST = 6,       /* in standard deviations, so that one wild value cannot ruin a step */
    FEW_VALUES = 20,    /* a column with no more can be categories, though most are numbers */
    RAREST_VALUE = 200, /* a text gets an input if one row in so many has it */
    MOST_INPUTS = 1 << 16
};

static float number_at(const example_set *set, int64_t row, int64_t column) {
    return element_of(set, set->members[row] * set->source->shape.at[0] + column);
}

static const char *cell_at(const example_set *set, int64_t row, int64_t column) {
    return set->source->cells[set->members[row] * set->source->shape.at[0] + column];
}

typedef struct category {
    char text[128];
} category;

/* A cell in lower case, or its number however that was written. It is cut between characters. */
static category category_at(const example_set *set, int64_t row, int64_t column) {
    category c = {""};
    const char *cell = cell_at(set, row, column);
    size_t length = strnlen(cell, sizeof c.text - 1);
    while ((cell[length] & 0xC0) == 0x80)
        length--;
    for (size_t i = 0; i < length; i++)
        c.text[i] = (char)tolower((unsigned char)cell[i]);
    if (isfinite(number_at(set, row, column)))
        snprintf(c.text, sizeof c.text, "%.9g", number_at(set, row, column));
    return c;
}

static void note_column(const example_set *set, int64_t column, const char *what) {
    char text[640];
    snprintf(text, sizeof text, "%.200s: the column \"%.100s\" %s", set->path,
             set->source->headings[column], what);
    write_line(stderr, "note: ", text);
}

typedef struct census {
    int64_t numbers, texts, first_text;
    bool varies;
    bool counts_up; /* by one from each row of the source to the next */
} census;

static census count_cells(const example_set *set, int64_t column) {
    census found = {.counts_up = set->count > FEW_VALUES};
    for (int64_t row = 0; row < set->count; row++) {
        double number = number_at(set, row, column);
        int64_t steps = set->source->rows[set->members[row]] - set->source->rows[set->members[0]];
        found.counts_up = found.counts_up && number == number_at(set, 0, column) + (double)steps;
        found.varies =
            found.varies || strcmp(cell_at(set, row, column), cell_at(set, 0, column)) != 0;
        if (isfinite(number))
            found.numbers++;
        else if (*cell_at(set, row, column) && found.texts++ == 0)
            found.first_text = row;
    }
    return found;
}

/* An object with the count of each category, in the order of the rows. */
static json_t *count_categories(const example_set *set, int64_t column) {
    json_t *counts = json_object();
    for (int64_t row = 0; row < set->count; row++) {
        category c = category_at(set, row, column);
        json_t *count = json_object_get(counts, c.text);
        if (count)
            json_integer_set(count, json_integer_value(count) + 1);
        else if (*c.text && json_object_set_new(counts, c.text, json_integer(1)) != 0)
            loft_fail(LOFT_ERROR_MEMORY, "--data", "out of memory for a column's values");
    }
    return counts;
}

static int ascending(const void *x, const void *y) {
    float a = *(const float *)x, b = *(const float *)y;
    return (a > b) - (a < b);
}

typedef struct moments {
    double mean, deviation;
} moments;

/* With the `cut` lowest and highest of the sorted values moved in to the next. */
static moments moments_of(const float *sorted, int64_t count, int64_t cut) {
    double mean = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = fminf(fmaxf(sorted[i], sorted[cut]), sorted[count - 1 - cut]);
        double step = value - mean;
        mean += step / (double)(i + 1);
        squares += step * (value - mean);
    }
    return (moments){mean, count ? sqrt(squares / (double)count) : 0};
}

/* Of up to ten thousand rows, evenly spaced. */
static json_t *fit_numbers(const example_set *set, int64_t column) {
    int64_t step = set->count / 10000 + 1, count = 0, gaps = 0;
    float *values = allocate(set->count / step + 1, sizeof *values);
    if (!values)
        return NULL;
    for (int64_t row = 0; row < set->count; row += step) {
        values[count] = number_at(set, row, column);
        if (isfinite(values[count]))
            count++;
        else
            gaps++;
    }
    qsort(values, (size_t)count, sizeof *values, ascending);
    moments m = moments_of(values, count, count / 200);
    if (m.deviation == 0)
        m = moments_of(values, count, 0);
    free(values);
    return json_pack("{s:f, s:f, s:b}", "mean", m.mean, "scale", m.deviation > 0 ? m.deviation : 1,
                     "gaps", gaps > 0);
}

/* Null if too few of the rows share their texts. */
static json_t *fit_texts(const example_set *set, json_t *counts) {
    json_t *values = json_array(), *count;
    const char *text;
    int64_t covered = 0, filled = 0;
    json_object_foreach(counts, text, count) {
        int64_t rows = json_integer_value(count);
        filled += rows;
        if (rows >= 2 && rows * RAREST_VALUE >= set->count) {
            json_array_append_new(values, json_string(text));
            covered += rows;
        }
    }
    if (3 * covered >= filled)
        return json_pack("{s:o}", "values", values);
    json_decref(values);
    return NULL;
}

/* As "id", "row_id", "PassengerId" and pandas's "Unnamed: 0" are. */
static bool is_headed_as_id(const char *heading) {
    size_t length = strlen(heading);
    if (!strcasecmp(heading, "id") || !strncmp(heading, "Unnamed: ", strlen("Unnamed: ")))
        return true;
    const char *end = length > 2 ? heading + length - 2 : "";
    return !strcasecmp(end, "id") && (strchr(" _-.", end[-1]) || *end == 'I');
}

static void note_texts(const example_set *set, int64_t column, census found) {
    char what[200];
    snprintf(
        what, sizeof what,
        "has numbers, so %" PRId64 " other cell%s taken as empty, such as \"%.40s\" on line %d",
        found.texts, found.texts == 1 ? " is" : "s are", cell_at(set, found.first_text, column),
        set->source->lines[set->members[found.first_text]]);
    if (found.texts > 0)
        note_column(set, column, what);
}

/* Null for one that is left out. */
static json_t *fit_table_column(const example_set *set, int64_t column) {
    census found = count_cells(set, column);
    const char *heading = set->source->headings[column], *fault = NULL;
    int64_t filled = found.numbers + found.texts;
    bool may_be_id = is_headed_as_id(heading);
    json_t *counts = found.texts > 0 || may_be_id ? count_categories(set, column) : NULL;
    int64_t distinct = (int64_t)json_object_size(counts);
    json_t *fitted = NULL;
    if (!found.varies) {
        fault = filled ? "is left out: it has one value" : "is left out: it is empty";
    } else if (found.counts_up || (may_be_id && 2 * distinct > filled)) {
        fault = "is left out: it is an id";
    } else if (20 * found.texts <= filled ||
               (found.numbers > found.texts && distinct > FEW_VALUES)) {
        fitted = fit_numbers(set, column);
    } else {
        fitted = fit_texts(set, counts);
        fault = fitted ? NULL : "is left out: its texts hardly repeat";
    }
    json_decref(counts);
    if (fault)
        note_column(set, column, fault);
    json_object_set_new(fitted, "name", json_string(heading));
    json_object_set_new(fitted, "place", json_integer(column));
    return fitted;
}

static bool is_within_unit(const example_set *set) {
    for (int64_t row = 0; row < set->count; row++)
        for (int64_t column = 0; column < set->source->shape.at[0]; column++)
            if (number_at(set, row, column) < 0 || number_at(set, row, column) > 1)
                return false;
    return true;
}

/* Columns with one range, such as pixels, have one unit. One that hardly varies is then not blown
 * up to the size of the others. */
static void share_scale(json_t *columns) {
    double mean = 0;
    size_t count = json_array_size(columns);
    for (size_t i = 0; i < count; i++)
        mean +=
            json_real_value(json_object_get(json_array_get(columns, i), "scale")) / (double)count;
    for (size_t i = 0; i < count; i++) {
        json_t *scale = json_object_get(json_array_get(columns, i), "scale");
        json_real_set(scale, fmax(json_real_value(scale), mean));
    }
}

static int by_heading(const void *x, const void *y, void *headings) {
    const char *const *names = headings;
    const char *a = names[*(const int64_t *)x], *b = names[*(const int64_t *)y];
    return strcasecmp(a, b) ? strcasecmp(a, b) : strcmp(a, b);
}

/* In the order of their headings, so that their order in the file changes nothing. */
static void fit_table(const example_set *data, json_t *columns) {
    int64_t count = data->source->shape.at[0], *order = allocate(count, sizeof *order);
    if (!order)
        return;
    for (int64_t column = 0; column < count; column++)
        order[column] = column;
    qsort_r(order, (size_t)count, sizeof *order, by_heading, (void *)data->source->headings);
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(columns, fit_table_column(data, order[i]));
    free(order);
}

json_t *fit_columns(const example_set *data) {
    const loft_labelled *source = data->source;
    if (source->shape.at[0] > MOST_INPUTS)
        loft_fail(LOFT_ERROR_ARGUMENT, "--data", "%s is over the limit of 65,536 features",
                  data->path);
    json_t *columns = json_array();
    if (source->cells)
        fit_table(data, columns);
    for (int64_t i = 0; !source->cells && i < source->shape.at[0] && !loft_error_status(); i++)
        json_array_append_new(columns, fit_numbers(data, i));
    if (!source->cells && (source->bytes || is_within_unit(data)))
        share_scale(columns);
    if (count_inputs(columns) == 0)
        loft_fail(LOFT_ERROR_ARGUMENT, "--data", "%s has no column to learn from", data->path);
    if (count_inputs(columns) > MOST_INPUTS)
        loft_fail(LOFT_ERROR_ARGUMENT, "--data", "%s is over the limit of 65,536 features",
                  data->path);
    if (!loft_error_status())
        return columns;
    json_decref(columns);
    return NULL;
}

static int64_t inputs_of(const json_t *column) {
    const json_t *values = json_object_get(column, "values");
    return values ? (int64_t)json_array_size(values)
                  : 1 + json_is_true(json_object_get(column, "gaps"));
}

int64_t count_inputs(const json_t *columns) {
    int64_t count = 0;
    for (size_t i = 0; i < json_array_size(columns); i++)
        count += inputs_of(json_array_get(columns, i));
    return count;
}

/* Where the set has the list's column number `i`: by its heading, or among as many; or -1. */
static int64_t find_column(const json_t *columns, size_t i, const example_set *set) {
    const json_t *column = json_array_get(columns, i);
    const char *name = json_string_value(json_object_get(column, "name"));
    const loft_labelled *source = set->source;
    if (name && source->headings) {
        for (int64_t place = 0; place < source->shape.at[0]; place++)
            if (!strcmp(source->headings[place], name))
                return place;
        for (int64_t place = 0; place < source->shape.at[0]; place++)
            if (!strcasecmp(source->headings[place], name))
                return place;
    } else if (source->shape.at[0] != (int64_t)json_array_size(columns)) {
        loft_fail(LOFT_ERROR_SHAPE, "the sets do not fit",
                  "%s has %" PRId64 " features, and the data %zu", set->path, source->shape.at[0],
                  json_array_size(columns));
    } else if (source->cells || !json_object_get(column, "values")) {
        int64_t place = name ? json_integer_value(json_object_get(column, "place")) : (int64_t)i;
        if (place >= 0 && place < source->shape.at[0])
            return place;
    }
    loft_fail(LOFT_ERROR_SHAPE, "the sets do not fit", "%s has no column \"%.100s\"", set->path,
              name ? name : "");
    return -1;
}

/* Each of these writes one column's inputs, in rows that are `stride` apart. */

static void write_numbers(const json_t *column, const example_set *set, int64_t place, float *out,
                          int64_t stride) {
    double mean = json_number_value(json_object_get(column, "mean"));
    double scale = json_number_value(json_object_get(column, "scale"));
    bool marks_gaps = inputs_of(column) == 2;
    for (int64_t row = 0; row < set->count; row++, out += stride) {
        float number = number_at(set, row, place);
        if (isfinite(number))
            *out = (float)fmin(fmax((number - mean) / scale, -FARTHEST), FARTHEST);
        else if (marks_gaps)
            out[1] = 1;
    }
}

static void write_texts(const json_t *values, const example_set *set, int64_t place, float *out,
                        int64_t stride) {
    json_t *places = json_object();
    for (size_t i = 0; i < json_array_size(values); i++)
        json_object_set_new(places, json_string_value(json_array_get(values, i)),
                            json_integer((json_int_t)i));
    for (int64_t row = 0; row < set->count; row++, out += stride) {
        const json_t *hot = json_object_get(places, category_at(set, row, place).text);
        if (hot)
            out[json_integer_value(hot)] = 1;
    }
    json_decref(places);
}

void write_inputs(const json_t *columns, const example_set *set, float *out) {
    int64_t stride = count_inputs(columns);
    for (size_t i = 0; i < json_array_size(columns) && set->count > 0; i++) {
        const json_t *column = json_array_get(columns, i),
                     *values = json_object_get(column, "values");
        int64_t place = find_column(columns, i, set);
        if (place < 0)
            return;
        if (!values && set->source->cells)
            note_texts(set, place, count_cells(set, place));
        if (values)
            write_texts(values, set, place, out, stride);
        else
            write_numbers(column, set, place, out, stride);
        out += inputs_of(column);
    }
}
