#include "core/recompute/fingerprint.h"

#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"

#include <string.h>

/* One to one in each argument, so that a change in a single word always shows. */
static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* Several chains run side by side, since each waits for its last product. */
static uint64_t mix_bytes(uint64_t hash, const char *bytes, size_t size) {
    enum {
        CHAINS = 8
    };
    uint64_t chains[CHAINS] = {0}, words[CHAINS];
    size_t done = 0;
    for (; done + sizeof words <= size; done += sizeof words) {
        memcpy(words, bytes + done, sizeof words);
        for (int i = 0; i < CHAINS; i++)
            chains[i] = mix(chains[i], words[i]);
    }
    for (; done < size; done++)
        hash = mix(hash, (unsigned char)bytes[done]);
    for (int i = 0; i < CHAINS; i++)
        hash = mix(hash, chains[i]);
    return hash;
}

static uint64_t mix_elements(uint64_t hash, lf_value *value) {
    lf_tensor_desc desc = lf_desc_of(&value->array);
    desc.device = 0;
    lf_value *on_host = lf_value_as(value, &desc);
    if (!on_host)
        return hash;
    const lf_array *array = &on_host->array;
    int64_t element = lf_dtype_size(array->dtype);
    size_t size = (size_t)(lf_array_count(array) * element);
    for (int lane = 0; size > 0 && lane < on_host->lanes; lane++)
        hash =
            mix_bytes(hash, (const char *)array->data + lane * array->lane_stride * element, size);
    lf_value_release(on_host);
    return hash;
}

/* Of the finite elements. In a plain sum, a huge one would hide the others. */
static loft_tensor sum_of_sines(loft_tensor x) {
    return loft_sum(loft_sin(loft_where(loft_isfinite(x), x, lf_scalar_like(x, 0))));
}

/* A GPU sends only a sum. The step of a replay, which freezes the variables, cannot look at all. */
uint64_t lf_fingerprint(uint64_t hash, loft_tensor x) {
    LF_FRAME_OR_RETURN(frame, hash);
    lf_set_recording(false);
    lf_value *value = x.id ? lf_resolve(x).value : NULL;
    if (!value)
        return mix(hash, UINT64_MAX);
    hash = mix(hash, value->array.dtype);
    for (int axis = 0; axis < value->array.rank; axis++)
        hash = mix(hash, (uint64_t)value->array.shape[axis]);
    if (lf_thread.now.frozen_below)
        return hash;
    if (value->array.device != 0 && lf_is_float_type(value->array.dtype))
        value = lf_resolve(sum_of_sines(x)).value;
    return value ? mix_elements(hash, value) : hash;
}
