/* Rotary positions, as maps. Each half of the result is written in its place, and then gets its
 * term of the other half. */
#include "cpu/tuned/kernels.h"

loft_status TUNED(rotary)(const lf_launch *launch) {
    loft_status status = LOFT_OK;
    for (int half = 0; half < 2; half++) {
        lf_array own = lf_half_of(launch->in[0], half), other = lf_half_of(launch->in[0], !half);
        lf_array out = lf_half_of(launch->out[0], half);
        lf_attrs times = {.map = {LF_MAP_MUL, 1}};
        lf_attrs add = {.map = {LF_MAP_ADD_PRODUCT, 1, half == launch->attrs->transposes ? -1 : 1}};
        const lf_launch steps[] = {
            {LF_KERNEL_MAP, launch->lanes, &times, {&own, launch->in[1]}, {&out}},
            {LF_KERNEL_MAP, launch->lanes, &add, {&out, &other, launch->in[2]}, {&out}}};
        for (int i = 0; i < 2 && status == LOFT_OK; i++)
            status = TUNED(map)(&steps[i]);
    }
    return status;
}
