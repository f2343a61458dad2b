/* A table of vectors, looked up by index. */
#include "core/ops/ops.h"
#include "nn/layers/layer.h"

#include "loft/layers.h"
#include "loft/tensor.h"

#include <inttypes.h>

/* indices [count] -> bool [count, 1]. */
static loft_tensor is_padding(loft_tensor indices, int64_t padding_row) {
    return loft_unsqueeze(loft_equal(indices, lf_scalar_like(indices, (double)padding_row)), 1);
}

loft_tensor lf_embed(loft_call *call, int64_t padding_row, const char *noun) {
    LF_ENTER_AS("loft_nn_embedding");
    loft_tensor indices = loft_call_input(call, 0), weight = loft_call_get(call, "weight");
    loft_dims shape = loft_shape(indices);
    if (!lf_check_rank(shape.count + 1))
        return LOFT_NONE;
    shape.at[shape.count++] = loft_size(weight, 1);
    loft_tensor list = loft_flatten(indices, 0), rows = lf_select_by(weight, 0, list, noun);
    if (padding_row != LF_NO_PADDING)
        rows = loft_where(is_padding(list, padding_row), loft_detach(rows), rows);
    return loft_reshape(rows, shape);
}

static loft_tensor run_embedding(loft_call *call, void *padding_row) {
    return lf_embed(call, *(const int64_t *)padding_row, NULL);
}

static loft_tensor init_embedding(const char *name, loft_tensor present, loft_key key, void *user) {
    (void)name;
    int64_t padding_row = *(const int64_t *)user;
    loft_tensor drawn = loft_normal(key, loft_dtype_of(present), loft_shape(present), 0, 1);
    if (padding_row == LF_NO_PADDING)
        return drawn;
    loft_tensor rows = loft_arange(loft_size(present, 0));
    return loft_where(is_padding(rows, padding_row), lf_scalar_like(drawn, 0), drawn);
}

static int64_t padding_row_of(const loft_embedding_options *given, int64_t count) {
    int64_t row = given->padding_row;
    if (row != 0 && !given->has_padding_row)
        LF_FAIL(ARGUMENT, "`padding_row` needs `has_padding_row`");
    else if (row < -count || row >= count)
        LF_FAIL(ARGUMENT, "the padding row %" PRId64 " is outside the %" PRId64 " rows", row,
                count);
    return !given->has_padding_row ? LF_NO_PADDING : row < 0 ? row + count : row;
}

loft_module loft_nn_embedding_with(int64_t count, int64_t features,
                                   const loft_embedding_options *options) {
    LF_LAYER_FRAME(loft_embedding_options);
    if (!lf_check_size("count", count) || !lf_check_size("features", features))
        return LF_NO_MODULE;
    int64_t padding_row = padding_row_of(&given, count);
    loft_module layer = LF_LAYER("embedding", run_embedding, init_embedding, padding_row);
    lf_module_add_weight(layer, "weight", LF_DENSE, LOFT_DIMS(count, features));
    return LF_MODULE_RESULT(frame, layer);
}

loft_module loft_nn_embedding(int64_t count, int64_t features) {
    LF_ENTER();
    return loft_nn_embedding_with(count, features, NULL);
}
