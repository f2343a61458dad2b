/* Rotary positions, a pair of elements at a time. */
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

loft_status lf_reference_rotary(const lf_launch *launch) {
    const lf_array x[] = {lf_half_of(launch->in[0], 0), lf_half_of(launch->in[0], 1)};
    const lf_array out[] = {lf_half_of(launch->out[0], 0), lf_half_of(launch->out[0], 1)};
    const lf_array *cosines = launch->in[1], *sines = launch->in[2];
    double direction = launch->attrs->transposes ? -1 : 1;
    lf_cursor at = lf_cursor_over(x);
    for (int64_t i = 0, count = lf_array_count(x); i < count; i++, lf_advance(&at)) {
        double a = lf_get(&x[0], lf_offset(x, &at)), b = lf_get(&x[1], lf_offset(x, &at));
        double cosine = lf_get(cosines, lf_offset(cosines, &at));
        double sine = direction * lf_get(sines, lf_offset(sines, &at));
        lf_set(&out[0], lf_offset(out, &at), a * cosine - b * sine);
        lf_set(&out[1], lf_offset(out, &at), b * cosine + a * sine);
    }
    return LOFT_OK;
}
