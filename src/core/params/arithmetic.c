/* Arithmetic on tables. */
#include "core/autodiff/euclidean.h"
#include "core/graph/scope.h"
#include "core/graph/table.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/params.h"
#include "loft/tensor.h"

#include <inttypes.h>
#include <math.h>

/* loft's own functions go on reporting errors under the public function's name. */
static loft_tensor call_on(const lf_entry *entry, loft_params_fn *f, void *user, bool is_own) {
    LF_CALLBACK(frame);
    if (is_own)
        lf_enter(frame.outer.function);
    loft_tensor x = lf_share(entry->ref);
    return x.id ? LF_RESULT(frame, f(entry->name, x, user)) : LOFT_NONE;
}

static loft_params map(loft_params x, loft_params_fn *f, void *user, bool is_own) {
    lf_table *source = lf_object_retain(lf_use_table(x));
    lf_table *result = source ? lf_table_new() : NULL;
    for (int i = 0; result && i < source->count && !result->broken; i++)
        lf_table_take(result, source->entries[i].name,
                      call_on(&source->entries[i], f, user, is_own));
    lf_object_release(source);
    return lf_table_wrap(result);
}

loft_params loft_params_map(loft_params x, loft_params_fn *f, void *user) {
    LF_ENTER();
    if (f)
        return map(x, f, user, false);
    LF_FAIL(ARGUMENT, "the function is null");
    return LOFT_NO_PARAMS;
}

typedef struct operand {
    loft_params table;
    loft_tensor tensor;
    double number;
} operand;

static loft_tensor add_entry(const char *name, loft_tensor x, void *user) {
    const operand *y = user;
    return lf_add(x, 1, loft_params_get(y->table, name), y->number);
}

static loft_tensor mul_entry(const char *name, loft_tensor x, void *user) {
    return loft_mul(x, loft_params_get(((const operand *)user)->table, name));
}

static loft_tensor dot_entry(const char *name, loft_tensor x, void *user) {
    int all_axes = (1 << loft_shape(x).count) - 1;
    return lf_sum_axes(1, x, loft_params_get(((const operand *)user)->table, name), all_axes,
                       false);
}

static loft_params combine(loft_params x, loft_params_fn *f, operand y) {
    return lf_check_alike(lf_use_table(x), lf_use_table(y.table)) ? map(x, f, &y, true)
                                                                  : LOFT_NO_PARAMS;
}

loft_params loft_params_add_scaled(loft_params x, double scale, loft_params y) {
    LF_ENTER();
    return combine(x, add_entry, (operand){.table = y, .number = scale});
}

loft_params loft_params_mul(loft_params x, loft_params y) {
    LF_ENTER();
    return combine(x, mul_entry, (operand){.table = y});
}

loft_tensor loft_params_dot(loft_params x, loft_params y) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame,
                     loft_sum(loft_params_flatten(combine(x, dot_entry, (operand){.table = y}))));
}

loft_tensor loft_params_norm(loft_params x) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    const lf_table *table = lf_find_table(x);
    loft_tensor *parts = table ? LF_SCOPED_ARRAY(loft_tensor, table->count) : NULL;
    if (!parts)
        return LOFT_NONE;
    for (int i = 0; i < table->count; i++)
        parts[i] = lf_share(table->entries[i].ref);
    return LF_RESULT(frame, lf_joint_norm(parts, table->count));
}

static loft_tensor scale_entry(const char *name, loft_tensor x, void *user) {
    loft_tensor factor = ((const operand *)user)->tensor;
    if (!lf_broadcasts_to(loft_shape(factor), loft_shape(x)))
        LF_FAIL(SHAPE, "the factor %s does not broadcast to \"%s\" %s",
                lf_dims_text(loft_shape(factor)).text, name, lf_dims_text(loft_shape(x)).text);
    return loft_mul(x, factor);
}

loft_params loft_params_scale(loft_params x, loft_tensor factor) {
    LF_ENTER();
    return map(x, scale_entry, &(operand){.tensor = factor}, true);
}

static loft_tensor detach_entry(const char *name, loft_tensor x, void *user) {
    (void)name, (void)user;
    return loft_detach(x);
}

loft_params loft_params_detach(loft_params x) {
    LF_ENTER();
    return map(x, detach_entry, NULL, true);
}

static loft_tensor clamp_entry(const char *name, loft_tensor x, void *user) {
    (void)name;
    return loft_clamp(x, -*(double *)user, *(double *)user);
}

static void check_limit(double limit) {
    if (!(limit > 0))
        LF_FAIL(ARGUMENT, "the limit %g is not above 0", limit);
}

loft_params loft_params_clip_value(loft_params x, double limit) {
    LF_ENTER();
    check_limit(limit);
    return map(x, clamp_entry, &limit, true);
}

static loft_tensor divide_entry(const char *name, loft_tensor x, void *user) {
    (void)name;
    return loft_div(x, ((const operand *)user)->tensor);
}

/* It divides by max(1, (norm + 1e-6) / limit), which has a finite slope at a zero norm. The slope
 * of that number's inverse would underflow. */
loft_params loft_params_clip_norm(loft_params x, double limit) {
    LF_FRAME_OR_RETURN(frame, LOFT_NO_PARAMS);
    check_limit(limit);
    if (lf_status())
        return LOFT_NO_PARAMS;
    loft_tensor excess = lf_affine(loft_params_norm(x), 1 / limit, 1e-6 / limit);
    operand divisor = {.tensor = loft_clamp(excess, 1, INFINITY)};
    return LF_TABLE_RESULT(frame, map(x, divide_entry, &divisor, true));
}

loft_tensor loft_params_flatten(loft_params x) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    const lf_table *table = lf_find_table(x);
    loft_tensor *parts = table ? LF_SCOPED_ARRAY(loft_tensor, table->count) : NULL;
    if (!parts)
        return LOFT_NONE;
    for (int i = 0; i < table->count; i++)
        parts[i] = loft_flatten(lf_share(table->entries[i].ref), 0);
    return LF_RESULT(frame, loft_concat(parts, table->count, 0));
}

loft_params loft_params_unflatten(loft_tensor vector, loft_params like) {
    LF_FRAME_OR_RETURN(frame, LOFT_NO_PARAMS);
    const lf_table *table = lf_find_table(like);
    int64_t end = 0;
    for (int i = 0; table && i < table->count; i++)
        end += lf_dims_count(lf_entry_shape(&table->entries[i]));
    if (!lf_dims_equal(loft_shape(vector), LOFT_DIMS(end)))
        LF_FAIL(SHAPE, "the vector has the shape %s, but the table has %" PRId64 " elements",
                lf_dims_text(loft_shape(vector)).text, end);
    lf_table *result = table && !lf_status() ? lf_table_new() : NULL;
    for (int64_t i = 0, start = 0; result && i < table->count; i++, start = end) {
        loft_dims shape = lf_entry_shape(&table->entries[i]);
        end = start + lf_dims_count(shape);
        lf_table_take(result, table->entries[i].name,
                      loft_reshape(lf_take(vector, 0, start, end - start, 1), shape));
    }
    return LF_TABLE_RESULT(frame, lf_table_wrap(result));
}
