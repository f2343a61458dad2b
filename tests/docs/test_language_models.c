/* Runs each C block of docs/language-models.md. */
#include "loft/data.h"
#include "loft/pretrained.h"
#include "support/files.h"

_Static_assert(SNIPPETS == 3, "each block of the page needs a test");

#define TINY_MODEL SOURCE_DIR "/tests/oracle/language/gpt2"

#include "language_models_1.inc"

static void save_rows(const char *tokens_file, const char *mask_file, loft_tensor tokens) {
    loft_tensor rows = loft_reshape(tokens, LOFT_DIMS(-1, 4));
    loft_npy_save(tokens_file, rows);
    loft_npy_save(mask_file, loft_full_like(rows, 1));
}

/* The first row is the clean one, and the second contradicts it. */
START_TEST(the_harm_of_each_row) {
    LOFT_SCOPE(scope);
    enter_scratch_folder();
    save_rows("tokens.npy", "mask.npy", LABELS(1, 2, 3, 4, 1, 5, 6, 7));
    save_rows("clean.npy", "clean-mask.npy", LABELS(1, 2, 3, 4));
    loft_tensor harm = harm_of_each_row(TINY_MODEL, 2);
    EXPECT_VALUES(loft_cast(loft_sign(harm), LOFT_F64), 0, -1, 1);
}
END_TEST

#include "language_models_2.inc"

START_TEST(a_gate_with_a_cost) {
    LOFT_SCOPE(scope);
    const int64_t width = 8;
    loft_module model = loft_pretrained_load(TINY_MODEL, NULL);
#include "language_models_3.inc"
    loft_module_cast(model, LOFT_F64);
    loft_params score = loft_module_params(gate);
    loft_params_assign(score, loft_params_scale(score, scalar(0))); /* so it is half open */
    loft_tensor tokens = loft_unsqueeze(LABELS(1, 2), 0);
    loft_tensor first = loft_slice(loft_squeeze(loft_forward(model, tokens), 0), 0, 0, 1, 1);
    loft_tensor plain = loft_div_scalar(loft_cross_entropy(first, LABELS(2)), 2);
    loft_tensor cost = loft_sub(loss_with_costs(model, tokens), plain);
    EXPECT_VALUES(cost, 1e-14, 0.5);
    EXPECT_VALUES(loft_grad(cost, loft_params_get(score, "score.bias")), 1e-14, 0.25);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_harm_of_each_row);
    tcase_add_test(tests, a_gate_with_a_cost);
}
