/* The rows of op_rows.h, as functions. */
#ifndef TESTS_OP_FUNCTIONS_H
#define TESTS_OP_FUNCTIONS_H

#include "loft/loft.h"

#define WINDOW(...) LOFT_OPTIONS(loft_window_options, __VA_ARGS__)

#define ROW(name, ...)                                                                             \
    static loft_tensor row_##name(const loft_tensor *in, int count, void *user) {                  \
        loft_tensor x = in[0], y = in[count > 1], z = in[count - 1];                               \
        (void)y, (void)z, (void)user;                                                              \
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
