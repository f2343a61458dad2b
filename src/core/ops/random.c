#include "core/ops/random.h"

#include "core/backend/philox.h"
#include "core/backend/scratch.h"
#include "core/device/device.h"
#include "core/device/launch.h"
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

/* Draws use a key's own stream, which never reaches these two. */
#define SEED_STREAM UINT64_MAX
#define FOLD_STREAM (UINT64_MAX - 1)

loft_key loft_key_from(uint64_t seed) {
    return (loft_key){lf_philox(seed, SEED_STREAM, 0).low, 0};
}

loft_key loft_key_fold(loft_key key, uint64_t number) {
    return (loft_key){lf_philox(key.state, FOLD_STREAM, number).low, key.stream};
}

loft_key lf_fresh_key(void) {
    static atomic_uint_fast64_t threads_with_keys;
    lf_realm *realm = lf_realm_here();
    if (!realm->has_key) {
        realm->key.state = gettid() == getpid() ? 0 : 1 + atomic_fetch_add(&threads_with_keys, 1);
        realm->has_key = true;
    }
    return loft_key_fold(realm->key, realm->keys_drawn++);
}

static bool check_one_lane(loft_key key) {
    if (!(key.stream & LF_PER_LANE))
        return true;
    return LF_REFUSE(SCOPE, "this key differs between lanes, so only tensors can be drawn from it");
}

uint64_t loft_key_bits(loft_key key) {
    LF_ENTER();
    return check_one_lane(key) ? lf_philox(key.state, key.stream, 0).low : 0;
}

double loft_key_uniform(loft_key key) {
    LF_ENTER();
    return lf_uniform_f64(loft_key_bits(key));
}

/* Draws again above the largest multiple of `bound`, so that no number is favoured. */
int64_t loft_key_below(loft_key key, int64_t bound) {
    LF_ENTER();
    if (bound < 1)
        LF_FAIL(ARGUMENT, "the bound %" PRId64 " is below 1", bound);
    if (bound < 1 || !check_one_lane(key))
        return 0;
    uint64_t bits, fair = UINT64_MAX - UINT64_MAX % (uint64_t)bound, attempt = 0;
    do
        bits = lf_philox(key.state, key.stream, attempt++).low;
    while (bits >= fair);
    return (int64_t)(bits % (uint64_t)bound);
}

static loft_tensor draw(loft_key key, loft_dtype dtype, loft_dims shape, lf_law law) {
    if (!lf_is_float_type(dtype))
        LF_FAIL(DTYPE, "draws are float32 or float64, not %s", lf_dtype_name(dtype));
    if (lf_status() || !lf_check_shape(shape))
        return LOFT_NONE;
    lf_tensor_desc desc = lf_desc_in(LF_DENSE, dtype, shape);
    desc.device = lf_device_here();
    lf_attrs attrs = {.random = lf_draws_of(key, law)};
    lf_value *value = lf_value_new(&desc, attrs.random.per_lane ? lf_realm_here()->lanes : 1);
    if (value)
        lf_run("random",
               &(lf_launch){LF_KERNEL_RANDOM, value->lanes, &attrs, .out = {&value->array}});
    return lf_wrap_value(value);
}

loft_tensor loft_uniform(loft_key key, loft_dtype dtype, loft_dims shape, double low, double high) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    if (!(low <= high) || !isfinite(high - low))
        LF_FAIL(ARGUMENT, "%g to %g is not a finite range", low, high);
    return LF_RESULT(frame,
                     lf_affine(lf_dying(draw(key, dtype, shape, LF_UNIFORM)), high - low, low));
}

loft_tensor loft_normal(loft_key key, loft_dtype dtype, loft_dims shape, double mean, double std) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    if (!(std >= 0))
        LF_FAIL(ARGUMENT, "the standard deviation %g is not 0 or more", std);
    return LF_RESULT(frame, lf_affine(lf_dying(draw(key, dtype, shape, LF_NORMAL)), std, mean));
}

loft_tensor lf_drop(loft_tensor x, double p, loft_key key) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_set_device(loft_device_of(x).id);
    loft_tensor draws = draw(key, LOFT_F32, loft_shape(x), LF_UNIFORM);
    loft_tensor stays = loft_greater_equal(draws, loft_scalar(LOFT_F32, p));
    return LF_RESULT(frame, lf_mul(p < 1 ? 1 / (1 - p) : 0, x, loft_cast(stays, loft_dtype_of(x))));
}

/* `draws` are -1 where there was nothing to draw from. A GPU is not made to wait for a look at
 * them: it reports that later, as an index. */
static loft_tensor check_draws(loft_tensor draws, int64_t classes) {
    lf_value *value = lf_status() ? NULL : lf_resolve(draws).value;
    if (!value)
        return LOFT_NONE;
    if (value->array.device != 0)
        return loft_reshape(
            loft_index_select(loft_arange(classes), 0, loft_reshape(draws, LOFT_DIMS(-1))),
            loft_shape(draws));
    int64_t count = lf_array_count(&value->array) * value->lanes;
    int64_t *drawn = LF_SCOPED_ARRAY(int64_t, count);
    lf_array on_host = lf_array_on_host(&value->array, drawn);
    if (!drawn || !lf_run_transfer("random", &value->array, &on_host, value->lanes))
        return LOFT_NONE;
    for (int64_t i = 0; i < count; i++)
        if (drawn[i] < 0)
            LF_FAIL(NONFINITE, "a row of the logits has a NaN or +inf, or is all -inf");
    return draws;
}

/* The largest logit after adding Gumbel noise, -log(-log u), is a draw from the softmax. */
loft_tensor loft_categorical(loft_key key, loft_tensor logits) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_set_recording(false);
    lf_set_device(loft_device_of(logits).id);
    loft_tensor wide = loft_cast(loft_log_softmax(logits, -1), LOFT_F64);
    loft_tensor u = draw(key, LOFT_F64, loft_shape(logits), LF_UNIFORM);
    loft_tensor draws = loft_argmax(loft_sub(wide, loft_log(loft_neg(loft_log(u)))), -1);
    loft_tensor is_sound = loft_isfinite(loft_logsumexp_over(logits, LOFT_DIMS(-1), false));
    return LF_RESULT(frame, check_draws(loft_where(is_sound, draws, loft_scalar(LOFT_I64, -1)),
                                        loft_size(logits, -1)));
}

loft_tensor loft_permutation(loft_key key, int64_t count) {
    LF_ENTER();
    if (lf_status() || !check_one_lane(key) || !lf_check_shape(LOFT_DIMS(count)))
        return LOFT_NONE;
    size_t bytes = (size_t)count * sizeof(int64_t);
    int64_t *order = lf_scratch_take(bytes);
    if (!order)
        lf_fail_for_memory(0, (int64_t)bytes);
    for (int64_t i = 0; order && i < count; i++) {
        int64_t other = loft_key_below(loft_key_fold(key, (uint64_t)i), i + 1);
        order[i] = other < i ? order[other] : i;
        order[other] = i;
    }
    loft_tensor result = loft_from_data(LOFT_I64, LOFT_DIMS(count), order);
    lf_scratch_give(order, bytes);
    return result;
}
