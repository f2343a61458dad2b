/* Every op, norm and loss of problems.h, swept in float32. */
#include "precision/sweep.h"

static jet first_maximum(const jet *x, int count) {
    jet best = x[0];
    for (int i = 1; i < count; i++)
        best = value_of(x[i]) > value_of(best) ? x[i] : best;
    return best;
}

static jet cosine_of(const jet *x, const jet *y, int count) {
    jet least = constant(1e-8);
    return over(dot_of(x, y, count),
                times(larger(norm_of(x, count), least), larger(norm_of(y, count), least)));
}

static loft_params table_of_three(const loft_tensor *x) {
    return loft_params_from((const char *[]){"a", "b"}, (loft_tensor[]){PACK(x, 2), x[2]}, 2);
}

static jet clipped(const jet *x, int count, double limit) {
    jet factor = over(constant(limit), plus(norm_of(x, count), constant(1e-6)));
    return times(x[0], smaller(constant(1), factor));
}

static jet standardised(const jet *x, int count, double eps) {
    return over(centred_of(x, count, 0), sqrt_of(plus(variance_of(x, count), constant(eps))));
}

static jet soft_loss(const jet *logits, const jet *shares, int count) {
    jet loss = constant(0);
    for (int i = 0; i < count; i++)
        loss = minus(loss, times(shares[i], log_softmax_of(logits, count, i)));
    return loss;
}

static loft_tensor smoothed_loss(loft_tensor logits, loft_tensor weights) {
    return loft_cross_entropy_with(logits, LABELS(0),
                                   LOFT_OPTIONS(loft_cross_entropy_options, .each = true,
                                                .label_smoothing = 0.25, .class_weights = weights));
}

static jet huber_of(jet error, double delta) {
    if (fabsl(value_of(error)) <= delta)
        return scaled(0.5, squared(error));
    return scaled(delta, minus(abs_of(error), constant(delta / 2)));
}

/* The loss is softplus(x) - t x, and the same of -x and 1 - t. */
static jet bce_of(jet logit, jet target) {
    if (value_of(logit) > 0)
        return bce_of(scaled(-1, logit), gap(constant(1), target));
    return minus(softplus_of(logit), times(target, logit));
}

static jet tanh_gelu_of(jet x) {
    if (fabsl(value_of(x)) > 30)
        return larger(x, constant(0));
    jet cubic = plus(x, scaled(0.044715L, times(x, squared(x))));
    return times(x, sigmoid_of(scaled(2 / sqrtl(acosl(0)), cubic)));
}

static jet mixture(const jet *scores, const jet *values, int count) {
    jet sum = constant(0);
    for (int i = 0; i < count; i++)
        sum = plus(sum, times(exp_of(log_softmax_of(scores, count, i)), values[i]));
    return sum;
}

static loft_tensor attend_by_mask(loft_tensor mask, loft_tensor values) {
    return loft_attend(loft_full(LOFT_F32, LOFT_DIMS(1, 1), 0), loft_full_like(values, 0), values,
                       LOFT_OPTIONS(loft_attend_options, .mask = mask));
}

static loft_tensor upper_triangle(const loft_tensor *x) {
    return PACK(((loft_tensor[]){x[0], x[1], loft_full_like(x[0], 0), x[2]}), 2, 2);
}

static const loft_resize_options bilinear = {sizeof bilinear, .bilinear = true};

static jet between(jet first, jet second, jet share) {
    return plus(times(gap(constant(1), share), first), times(share, second));
}

/* The second of two pixels' share, at an eighth of this coordinate of a grid. */
static jet share_of(jet coordinate) {
    return exactly(plus(scaled(0.125, coordinate), constant(0.5)));
}

#define PROBLEM(name, inputs, computed, ...)                                                       \
    static loft_tensor run_##name(const loft_tensor *x, const void *user) {                        \
        (void)user;                                                                                \
        return computed;                                                                           \
    }                                                                                              \
    static jet answer_##name(const jet *x, const void *user) {                                     \
        (void)user;                                                                                \
        return __VA_ARGS__;                                                                        \
    }
#include "precision/problems.h"
#undef PROBLEM

#define PROBLEM(name, inputs, ...) {#name, inputs, run_##name, answer_##name},
static const problem problems[] = {
#include "precision/problems.h" /* NOLINT(readability-duplicate-include) */
};
#undef PROBLEM

ROW_TEST(float32_keeps_its_digits, problems) {
    sweep(row);
}
END_TEST

static const struct {
    const char *name;
    const char *path;
} headers[] = {{"ops.h", SOURCE_DIR "/include/loft/ops.h"},
               {"losses.h", SOURCE_DIR "/include/loft/losses.h"},
               {"transformer.h", SOURCE_DIR "/include/loft/transformer.h"}};

/* These only move or compare elements, and so round nothing; and smoothed_loss calls the last. */
static const char unlisted[] =
    " equal not_equal less less_equal greater greater_equal isfinite where cast detach argmax"
    " reshape flatten permute transpose expand squeeze unsqueeze slice concat stack pad flip gather"
    " argmin sort topk pad_reflect tril triu max_pool1d adaptive_max_pool"
    " index_select one_hot cross_entropy_with ";

ROW_TEST(every_op_and_loss_that_rounds_is_swept, headers) {
    char *table = strdup(text_of(fopen(SOURCE_DIR "/tests/precision/problems.h", "re")));
    ck_assert_ptr_nonnull(table);
    const char *header = text_of(fopen(row->path, "re")), *start = "\nloft_tensor loft_";
    char missing[64] = "";
    int found = 0;
    for (const char *at = header; (at = strstr(at, start)); at++, found++) {
        const char *name = at + strlen(start);
        char call[64], word[64];
        snprintf(call, sizeof call, "loft_%.*s(", (int)strcspn(name, "("), name);
        snprintf(word, sizeof word, " %.*s ", (int)strcspn(name, "("), name);
        if (!strstr(table, call) && !strstr(unlisted, word))
            memcpy(missing, word, sizeof word);
    }
    free(table);
    ck_assert_str_eq(missing, "");
    ck_assert_int_gt(found, 5);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, float32_keeps_its_digits);
    ADD_ROWS(tests, every_op_and_loss_that_rounds_is_swept);
}
