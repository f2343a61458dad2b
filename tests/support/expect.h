/* Short ways to make tensors and to say what they must be. */
#ifndef TESTS_EXPECT_H
#define TESTS_EXPECT_H

#include "loft/loft.h"
#include "support/rows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* float64 and int64 vectors. */
#define VECTOR(...)                                                                                \
    loft_from_data(LOFT_F64, LOFT_DIMS(COUNT(((double[]){__VA_ARGS__}))), (double[]){__VA_ARGS__})
#define LABELS(...) loft_cast(VECTOR(__VA_ARGS__), LOFT_I64)
#define COLUMN(...) loft_unsqueeze(VECTOR(__VA_ARGS__), 1)

/* Where the tests run: the CPU, unless LOFT_TEST_DEVICE names another. */
loft_device tested_device(void);

loft_tensor scalar(double value);
loft_tensor randn(uint64_t seed, loft_dims shape);
loft_params table_of_one(const char *name, loft_tensor x);

/* The module in float64, with weights that the seed fixes. */
loft_module seeded(loft_module module, uint64_t seed);

/* The gradient, with a graph of its own. */
loft_tensor grad_of(loft_tensor output, loft_tensor input);

/* The largest |got - want| / max(1, |want|); infinite if the shapes differ or an error is pending.
 */
double distance(loft_tensor got, loft_tensor want);

/* The largest distance between entries; infinite if the tables are empty, or if their names differ.
 */
double table_distance(loft_params got, loft_params want);

const char *pending_message(void);
void expect_error_at(loft_status status, const char *text, const char *file, int line);

#define EXPECT_OK() ck_assert_msg(loft_error_status() == LOFT_OK, "%s", pending_message())

/* The call must fail with this status and a message that has `text`. The error is cleared. */
#define EXPECT_ERROR(call, status, text)                                                           \
    ((void)(call), expect_error_at(LOFT_ERROR_##status, text, __FILE__, __LINE__))

void expect_close_at(loft_tensor got, loft_tensor want, double tolerance, const char *what,
                     const char *file, int line);
#define EXPECT_CLOSE(got, want, tolerance)                                                         \
    expect_close_at(got, want, tolerance, #got, __FILE__, __LINE__)
#define EXPECT_VALUES(got, tolerance, ...)                                                         \
    EXPECT_CLOSE(loft_flatten(got, 0), VECTOR(__VA_ARGS__), tolerance)

/* The tensors must have one shape and no NaN, and be more than `least` apart. */
#define EXPECT_APART(x, y, least)                                                                  \
    do {                                                                                           \
        double apart_ = distance(x, y);                                                            \
        ck_assert_msg(isfinite(apart_) && apart_ > (least), "%s and %s are %g apart (%s)", #x, #y, \
                      apart_, pending_message());                                                  \
    } while (0)

/* The tables must have the same names in the same order, at least one, and the same shapes. */
void expect_tables_at(loft_params got, loft_params want, double tolerance, const char *what,
                      const char *file, int line);
#define EXPECT_TABLES(got, want, tolerance)                                                        \
    expect_tables_at(got, want, tolerance, #got, __FILE__, __LINE__)

/* All that `stream`, from tmpfile(), holds. It is closed. The text lasts until the next call. */
const char *text_of(FILE *stream);
#define EXPECT_TEXT(text, part)                                                                    \
    ck_assert_msg(strstr(text, part), "no \"%s\" in: %.1500s", part, text)

#endif
