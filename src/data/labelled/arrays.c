/* Making examples of arrays: their shape, their order in memory, and their labels as texts. */
#include "data/io/text.h"
#include "data/labelled/labelled.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum {
    SMALLEST_IMAGE = 8, /* a side; smaller grids are features */
    LONGEST_LABEL = 4096
};

/* An example's shape, and the steps between elements in its array: for examples, channels, rows and
 * columns. Features are one row, in the order of storage. */
typedef struct geometry {
    loft_dims shape;
    int64_t size[3], step[4];
} geometry;

static int64_t step_along(const lf_array *array, int axis) {
    int64_t step = 1;
    for (int other = 0; other < array->shape.count; other++)
        if (array->is_fortran ? other < axis : other > axis)
            step *= array->shape.at[other];
    return step;
}

static bool is_channels(int64_t size) {
    return size == 1 || size == 3;
}

static geometry geometry_of(const lf_array *x) {
    const int64_t *at = x->shape.at;
    int rank = x->shape.count, channel = 0, row = 1;
    if (rank == 4) {
        channel = is_channels(at[1]) ? 1 : 3;
        row = channel == 1 ? 2 : 1;
    }
    bool is_image = (rank == 3 || (rank == 4 && is_channels(at[channel]))) &&
                    at[row] >= SMALLEST_IMAGE && at[row + 1] >= SMALLEST_IMAGE;
    if (!is_image) {
        int64_t features = x->count / at[0];
        return (geometry){LOFT_DIMS(features),
                          {1, 1, features},
                          {step_along(x, 0), 0, 0, x->is_fortran ? at[0] : 1}};
    }
    int64_t C = channel ? at[channel] : 1;
    return (geometry){
        LOFT_DIMS(C, at[row], at[row + 1]),
        {C, at[row], at[row + 1]},
        {step_along(x, 0), step_along(x, channel), step_along(x, row), step_along(x, row + 1)}};
}

static bool check_part(lf_source source, const lf_part *part, const lf_part *first) {
    const lf_array *x = &part->x, *y = &part->y;
    if (x->is_text || x->shape.count == 0 || x->count == 0)
        return LF_REFUSE(source, FORMAT, "%s %s", part->x_name,
                         x->is_text ? "has texts, and not numbers" : "has no examples");
    geometry own = geometry_of(x), wanted = geometry_of(&first->x);
    if (memcmp(own.size, wanted.size, sizeof own.size) != 0)
        return LF_REFUSE(source, SHAPE, "the examples of %s and of %s differ in shape",
                         first->x_name, part->x_name);
    if (!y->data)
        return true;
    int axes = y->shape.count - y->is_text;
    if (axes < 1 || axes > 2 || y->count == 0 || (y->is_text && axes == 2 && y->shape.at[1] != 1))
        return LF_REFUSE(source, SHAPE, "%s is not one label or one-hot row for each example",
                         part->y_name);
    if (y->shape.at[0] != x->shape.at[0])
        return LF_REFUSE(source, SHAPE,
                         "%s has %" PRId64 " examples, but %s has %" PRId64 " labels", part->x_name,
                         x->shape.at[0], part->y_name, y->shape.at[0]);
    return true;
}

static bool is_of_bytes(const lf_array *x) {
    return x->type.kind == LF_UNSIGNED && x->type.bytes == 1;
}

static bool fits_bytes(const lf_array *x) {
    if (x->type.kind != LF_SIGNED && x->type.kind != LF_UNSIGNED)
        return false;
    for (int64_t i = 0; !is_of_bytes(x) && i < x->count; i++) {
        double value = lf_element_at(x->type, x->data, i);
        if (value < 0 || value > UINT8_MAX)
            return false;
    }
    return true;
}

/* Writes the array in logical order, from `place` on in one of the two. */
static void copy_elements(const lf_array *x, uint8_t *bytes, float *numbers, int64_t place) {
    geometry g = geometry_of(x);
    for (int64_t n = 0; n < x->shape.at[0]; n++) {
        for (int64_t line = 0; line < g.size[0] * g.size[1]; line++) {
            int64_t from =
                n * g.step[0] + line / g.size[1] * g.step[1] + line % g.size[1] * g.step[2];
            for (int64_t w = 0; w < g.size[2]; w++, place++, from += g.step[3]) {
                double value =
                    is_of_bytes(x) ? (uint8_t)x->data[from] : lf_element_at(x->type, x->data, from);
                if (bytes)
                    bytes[place] = (uint8_t)value;
                else
                    numbers[place] = (float)value;
            }
        }
    }
}

/* Each part's elements are freed once they have been copied. */
static bool join_elements(lf_source source, const lf_parts *parts, lf_labelled *set) {
    int64_t total = 0;
    bool are_bytes = true;
    for (int i = 0; i < parts->count; i++) {
        total += parts->of[i].x.count;
        are_bytes = are_bytes && fits_bytes(&parts->of[i].x);
    }
    void *all = lf_allocate_in(source, set, total, are_bytes ? 1 : sizeof(float));
    if (!all)
        return false;
    set->view.bytes = are_bytes ? all : NULL;
    set->view.numbers = are_bytes ? NULL : all;
    int64_t place = 0;
    for (lf_part *part = parts->of; part < parts->of + parts->count; part++) {
        copy_elements(&part->x, are_bytes ? all : NULL, all, place);
        place += part->x.count;
        free(part->x.data);
        part->x.data = NULL;
    }
    return true;
}

/* Each of these returns a row's label, for free(); or null. */

static char *text_label(lf_source source, const lf_part *part, int64_t row) {
    const lf_array *y = &part->y;
    int64_t length = y->count / y->shape.at[0], size = 0;
    char text[LONGEST_LABEL + 8];
    bool fine = true;
    for (int64_t i = 0; fine && i < length; i++) {
        double code = lf_element_at(y->type, y->data, row * length + i);
        if (code == 0)
            break;
        fine = size < LONGEST_LABEL && code <= 0x10FFFF;
        if (fine && y->type.bytes == 1)
            text[size++] = (char)(uint8_t)code;
        else if (fine)
            size += utf8proc_encode_char((utf8proc_int32_t)code, (uint8_t *)text + size);
    }
    text[size] = '\0';
    if (fine && size > 0 && lf_is_utf8(text, (size_t)size))
        return lf_composed(source, text, LF_UTF8_TEXT);
    LF_REFUSE(source, FORMAT, "%s[%" PRId64 "] is not a label of 1 to 4096 bytes of UTF-8",
              part->y_name, row);
    return NULL;
}

static char *one_hot_label(lf_source source, const lf_part *part, int64_t row) {
    const lf_array *y = &part->y;
    int64_t hot = -1, nonzeros = 0;
    for (int64_t i = 0; i < y->shape.at[1]; i++) {
        double value =
            lf_element_at(y->type, y->data, row * step_along(y, 0) + i * step_along(y, 1));
        nonzeros += value != 0;
        hot = value == 1 ? i : hot;
    }
    if (hot >= 0 && nonzeros == 1)
        return lf_data_text(source, "%" PRId64, hot);
    LF_REFUSE(source, FORMAT, "%s[%" PRId64 "] is not a one-hot row", part->y_name, row);
    return NULL;
}

static char *label_at(lf_source source, const lf_part *part, int64_t row) {
    const lf_array *y = &part->y;
    if (!y->data)
        return lf_data_text(source, "%s", "");
    if (y->is_text)
        return text_label(source, part, row);
    if (y->count > y->shape.at[0])
        return one_hot_label(source, part, row);
    double value = lf_element_at(y->type, y->data, row);
    if (fabs(value) < 0x1p53 && value == floor(value))
        return lf_data_text(source, "%" PRId64, (int64_t)value);
    LF_REFUSE(source, FORMAT, "%s[%" PRId64 "] is %g, and a label is a whole number or a text",
              part->y_name, row, value);
    return NULL;
}

static bool join_labels(lf_source source, const lf_parts *parts, lf_labelled *set) {
    int64_t count = set->view.count, next = 0, in_split[LOFT_SPLIT_TEST + 1] = {0};
    const char **labels = lf_allocate_in(source, set, count, sizeof *labels);
    loft_split *splits = lf_allocate_in(source, set, count, sizeof *splits);
    int64_t *rows = lf_allocate_in(source, set, count, sizeof *rows);
    if (!labels || !splits || !rows)
        return false;
    for (const lf_part *part = parts->of; part < parts->of + parts->count; part++) {
        for (int64_t row = 0; row < part->x.shape.at[0]; row++, next++) {
            labels[next] = lf_own(source, set, label_at(source, part, row));
            if (!labels[next])
                return false;
            splits[next] = part->split;
            rows[next] = in_split[part->split]++;
        }
    }
    set->view.labels = labels;
    set->view.splits = splits;
    set->view.rows = rows;
    return true;
}

bool lf_join_parts(lf_source source, const lf_parts *parts, lf_labelled *set) {
    lf_names read = {0};
    for (const lf_part *part = parts->of; part < parts->of + parts->count; part++) {
        if (!check_part(source, part, parts->of))
            return false;
        set->view.count += part->x.shape.at[0];
        lf_add_name(&read, "%" PRId64 " of %s", part->x.shape.at[0], part->x_name);
    }
    loft_dims shape = set->view.shape = geometry_of(&parts->of->x).shape;
    if (!join_labels(source, parts, set) || !join_elements(source, parts, set))
        return false;
    if (shape.count == 3)
        lf_note(source, LOFT_NOTE_SUMMARY, "read %s images of %" PRId64 " x %" PRId64 ": %s",
                shape.at[0] == 1 ? "grey" : "colour", shape.at[2], shape.at[1], read.text);
    else
        lf_note(source, LOFT_NOTE_SUMMARY, "read rows of %" PRId64 " feature%s: %s", shape.at[0],
                lf_plural(shape.at[0]), read.text);
    return true;
}
