/* The rows of op_rows.h, as functions. */
#ifndef TESTS_OP_FUNCTIONS_H
#define TESTS_OP_FUNCTIONS_H

#include "loft/loft.h"

#define WINDOW(...) LOFT_OPTIONS(loft_window_options, __VA_ARGS__)

#define RESIZING(...) LOFT_OPTIONS(loft_resize_options, __VA_ARGS__)
#define GRID(...) LOFT_OPTIONS(loft_grid_options, __VA_ARGS__)

/* One tensor that shows both results of a sort. */
static loft_tensor times_places(loft_tensor values, loft_tensor places) {
    return loft_mul(values, loft_cast(loft_add_scalar(places, 1), loft_dtype_of(values)));
}

#define ROW(name, ...)                                                                             \
    static loft_tensor row_##name(const loft_tensor *in, int count, void *user) {                  \
        loft_tensor x = in[0], y = in[count > 1], z = in[count - 1], parts[3];                     \
        (void)y, (void)z, (void)parts, (void)user;                                                 \
        return __VA_ARGS__;                                                                        \
    }
#include "core/op_rows.h"
#undef ROW

typedef struct op_row {
    const char *name, *text;
    loft_op_fn *f;
} op_row;

#define ROW(name, ...) {#name, #__VA_ARGS__, row_##name},
static const op_row rows[] = {
#include "core/op_rows.h" /* NOLINT(readability-duplicate-include) */
};
#undef ROW

#endif
