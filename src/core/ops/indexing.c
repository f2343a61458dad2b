/* Reading and adding at the positions in an int64 tensor. */
#include "core/ops/ops.h"

bool lf_check_indices(const lf_array *index, const char *what) {
    return index->dtype == LOFT_I64 ||
           !LF_FAIL(DTYPE, "the %s are %s, not int64", what, lf_dtype_name(index->dtype));
}

static bool check_index_fits(lf_plan *plan) {
    const lf_array *x = plan->in[0], *index = plan->in[1];
    if (!lf_check_indices(index, "indices") || !lf_check_axis(&plan->attrs.axis, lf_shape_of(x)))
        return false;
    bool fits = index->rank == x->rank;
    for (int axis = 0; fits && axis < x->rank; axis++)
        fits = axis == plan->attrs.axis || index->shape[axis] <= x->shape[axis];
    return fits || !LF_FAIL(SHAPE, "indices of the shape %s do not fit %s along axis %d",
                            LF_SHAPE_TEXT(index), LF_SHAPE_TEXT(x), plan->attrs.axis);
}

static bool gather_shape(lf_plan *plan) {
    plan->out[0] = lf_form_in(LF_DENSE, plan->in[0]->dtype, lf_shape_of(plan->in[1]));
    return check_index_fits(plan);
}

static bool scatter_shape(lf_plan *plan) {
    if (!lf_dims_equal(lf_shape_of(plan->in[1]), lf_shape_of(plan->in[2])))
        return !LF_FAIL(SHAPE, "the indices have the shape %s, but the source has %s",
                        LF_SHAPE_TEXT(plan->in[1]), LF_SHAPE_TEXT(plan->in[2]));
    plan->out[0] = lf_form_of(plan->in[0]);
    if (lf_array_count(plan->in[0]) == 0 && lf_array_count(plan->in[1]) > 0)
        return !LF_FAIL(INDEX, "the shape %s has no place to add to", LF_SHAPE_TEXT(plan->in[0]));
    return check_index_fits(plan);
}

static loft_tensor derive_gather(lf_step *step, int input) {
    loft_tensor base = lf_take_addend(step, input);
    return loft_scatter_add(base.id ? base : lf_zeros(lf_input_form(step, input)),
                            step->attrs->axis, lf_saved_input(step, 1), step->g);
}

static loft_tensor derive_scatter(lf_step *step, int input) {
    return input == 0 ? step->g : loft_gather(step->g, step->attrs->axis, lf_saved_input(step, 1));
}

static const lf_op gather_op = {"gather",
                                2,
                                .constant = IN(1),
                                .types = LF_ALL_TYPES,
                                .shape = gather_shape,
                                .kernel = LF_KERNEL_GATHER,
                                .derive = derive_gather,
                                .needs = {IN(1)}};
static const lf_op scatter_op = {"scatter_add",
                                 3,
                                 .constant = IN(1),
                                 .types = LF_NUMBERS,
                                 .shape = scatter_shape,
                                 .kernel = LF_KERNEL_SCATTER_ADD,
                                 .derive = derive_scatter,
                                 .needs = {0, 0, IN(1)}};

loft_tensor loft_gather(loft_tensor x, int axis, loft_tensor index) {
    return LF_APPLY(&gather_op, LF_ATTRS(.axis = axis), x, index);
}

loft_tensor loft_scatter_add(loft_tensor base, int axis, loft_tensor index, loft_tensor source) {
    return LF_APPLY(&scatter_op, LF_ATTRS(.axis = axis), base, index, source);
}

loft_tensor loft_index_select(loft_tensor x, int axis, loft_tensor index) {
    LF_FRAME(LOFT_NONE);
    loft_dims shape = loft_shape(x), list = loft_shape(index);
    if (list.count != 1)
        LF_FAIL(SHAPE, "the indices have the shape %s, not one axis", lf_dims_text(list).text);
    if (!lf_check_axis(&axis, shape))
        return LOFT_NONE;
    loft_dims column = {shape.count, {1, 1, 1, 1, 1, 1, 1, 1}};
    column.at[axis] = shape.at[axis] = list.at[0];
    return LF_RESULT(loft_gather(x, axis, loft_expand(loft_reshape(index, column), shape)));
}

loft_tensor loft_flip(loft_tensor x, int axis) {
    LF_FRAME(LOFT_NONE);
    frame.device = loft_device_of(x).id;
    int64_t size = loft_size(x, axis);
    return LF_RESULT(
        loft_index_select(x, axis, lf_affine(loft_arange(size), -1, (double)size - 1)));
}

loft_tensor loft_one_hot(loft_tensor labels, int64_t classes, loft_dtype dtype) {
    LF_FRAME(LOFT_NONE);
    frame.device = loft_device_of(labels).id;
    loft_tensor index = loft_unsqueeze(labels, -1);
    loft_dims shape = loft_shape(index);
    if (lf_status())
        return LOFT_NONE;
    shape.at[shape.count - 1] = classes;
    loft_tensor hot = loft_scatter_add(loft_full(LOFT_I64, shape, 0), -1, index,
                                       loft_full(LOFT_I64, loft_shape(index), 1));
    return LF_RESULT(loft_cast(hot, dtype));
}
