/* Files of 100,000 tensors. A search by name compares texts, so counting those comparisons shows a
 * cost that is not linear. */
#include "core/base/sanitizers.h"
#include "loft/checkpoint.h"
#include "loft/data.h"
#include "support/files.h"

enum {
    MANY = LF_IS_SANITIZED ? 1000 : 100000, /* past the 65,535 entries of a zip without ZIP64 */
    MOST_COMPARISONS_EACH = 200             /* a search through all for each would take 50,000 */
};

static int64_t comparisons;

/* These take the place of the C library's in all of the process. A sanitizer has its own. */
#if !LF_IS_SANITIZED
static int compare(const unsigned char *x, const unsigned char *y, size_t size, bool are_texts) {
    comparisons++;
    for (size_t i = 0; i < size; i++)
        if (x[i] != y[i] || (are_texts && x[i] == '\0'))
            return x[i] - y[i];
    return 0;
}

#pragma GCC visibility push(default)
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int strcmp(const char *x, const char *y) {
    return compare((const void *)x, (const void *)y, SIZE_MAX, true);
}

int strncmp(const char *x, const char *y, size_t size) {
    return compare((const void *)x, (const void *)y, size, true);
}

int memcmp(const void *x, const void *y, size_t size) {
    return compare(x, y, size, false);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
#pragma GCC visibility pop
#endif

static void expect_linear_work(void) {
    if (LF_IS_SANITIZED)
        return;
    ck_assert_int_ge(comparisons, MANY); /* so they are being counted */
    ck_assert_int_le(comparisons, (int64_t)MOST_COMPARISONS_EACH * MANY);
}

typedef struct name {
    char text[32];
} name;

static name name_of(int number) {
    name n;
    snprintf(n.text, sizeof n.text, "layers.%06d.weight", number);
    return n;
}

/* Entry i is a parameter with the value `factor` times i. */
static loft_params many_parameters(double factor) {
    LOFT_SCOPE(making);
    static name texts[MANY];
    static const char *names[MANY];
    static loft_tensor tensors[MANY];
    for (int i = 0; i < MANY; i++) {
        texts[i] = name_of(i);
        names[i] = texts[i].text;
        tensors[i] = loft_parameter(scalar(factor * i));
    }
    return loft_params_yield(loft_params_from(names, tensors, MANY));
}

static void expect_numbered(loft_params table) {
    ck_assert_msg(loft_params_count(table) == MANY, "%s", pending_message());
    int right = 0;
    for (int i = 0; i < MANY; i++)
        right += loft_item(loft_params_get(table, name_of(i).text)) == i;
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
        loft_checkpoint_add_values(parts, name_of(i).text, LOFT_I64, &values[i], 1);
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
