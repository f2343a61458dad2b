/* Files of 100,000 tensors. */
#include "loft/checkpoint.h"
#include "loft/data.h"
#include "support/comparisons.h"
#include "support/files.h"

/* Entry i is a parameter with the value `factor` times i. */
static loft_params many_parameters(double factor) {
    LOFT_SCOPE(making);
    static name texts[MANY];
    static const char *names[MANY];
    static loft_tensor tensors[MANY];
    for (int i = 0; i < MANY; i++) {
        texts[i] = numbered(i);
        names[i] = texts[i].text;
        tensors[i] = loft_parameter(scalar(factor * i));
    }
    return loft_params_yield(loft_params_from(names, tensors, MANY));
}

static void expect_numbered(loft_params table) {
    ck_assert_msg(loft_params_count(table) == MANY, "%s", pending_message());
    int right = 0;
    for (int i = 0; i < MANY; i++)
        right += loft_item(loft_params_get(table, numbered(i).text)) == i;
    ck_assert_int_eq(right, MANY);
}

static loft_params through_safetensors(loft_params table) {
    loft_safetensors_save("file", table, NULL);
    return loft_safetensors_load("file");
}

static loft_params through_npz(loft_params table) {
    loft_npz_save("file", table, NULL);
    return loft_npz_load("file");
}

static loft_params through_a_checkpoint(loft_params table) {
    loft_params zeros = many_parameters(0);
    loft_checkpoint *saved = loft_checkpoint_new(), *loaded = loft_checkpoint_new();
    loft_checkpoint_add_params(saved, "table", table);
    loft_checkpoint_add_params(loaded, "table", zeros);
    loft_checkpoint_save(saved, "file");
    loft_checkpoint_load(loaded, "file");
    loft_checkpoint_free(saved);
    loft_checkpoint_free(loaded);
    return zeros;
}

static const struct {
    const char *name;
    loft_params (*save_and_load)(loft_params table);
} formats[] = {{"safetensors", through_safetensors},
               {"npz", through_npz},
               {"a checkpoint", through_a_checkpoint}};

ROW_TEST(a_table_of_very_many_tensors_comes_back, formats) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    expect_numbered(row->save_and_load(many_parameters(1)));
    expect_linear_work();
}
END_TEST

START_TEST(a_checkpoint_of_very_many_parts_comes_back) {
    enter_scratch_folder();
    static int64_t values[MANY];
    loft_checkpoint *parts = loft_checkpoint_new();
    for (int i = 0; i < MANY; i++) {
        values[i] = i;
        loft_checkpoint_add_values(parts, numbered(i).text, LOFT_I64, &values[i], 1);
    }
    loft_checkpoint_save(parts, "file");
    memset(values, 0, sizeof values);
    loft_checkpoint_load(parts, "file");
    loft_checkpoint_free(parts);
    int right = 0;
    for (int i = 0; i < MANY; i++)
        right += values[i] == i;
    ck_assert_int_eq(right, MANY);
    expect_linear_work();
}
END_TEST

/* No reader would open it. */
START_TEST(a_header_over_the_limit_does_not_replace_a_good_file) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    static char text[100 * 1000 * 1000];
    memset(text, 'a', sizeof text - 1);
    loft_safetensors_save("a", table_of_one("x", scalar(1)), NULL);
    const char *metadata[] = {"note", text, NULL};
    EXPECT_ERROR(loft_safetensors_save("a", table_of_one("x", scalar(2)),
                                       LOFT_OPTIONS(loft_save_options, .metadata = metadata)),
                 ARGUMENT, "a: its header would be over the limit of 100 MB");
    EXPECT_VALUES(loft_params_at(loft_safetensors_load("a"), 0), 0, 1);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_table_of_very_many_tensors_comes_back);
    tcase_add_test(tests, a_checkpoint_of_very_many_parts_comes_back);
    tcase_add_test(tests, a_header_over_the_limit_does_not_replace_a_good_file);
}
