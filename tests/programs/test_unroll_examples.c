/* The quick modes of loft-schedule, loft-clean and loft-distill. */
#include "programs/run.h"

enum {
    IMAGES = 420,
    SIDE = 28
};

/* Each of ten classes has two bright rows of its own. */
static void write_data(void) {
    static unsigned char images[16 + IMAGES * SIDE * SIDE] = {
        0, 0, 8, 3, 0, 0, IMAGES / 256, IMAGES % 256, 0, 0, 0, SIDE, 0, 0, 0, SIDE};
    static unsigned char labels[8 + IMAGES] = {0, 0, 8, 1, 0, 0, IMAGES / 256, IMAGES % 256};
    for (size_t i = 0; i < IMAGES; i++) {
        size_t label = i / 2 % 10;
        labels[8 + i] = (unsigned char)label;
        memset(images + 16 + (i * SIDE + 2 * label) * SIDE, 255, (size_t)2 * SIDE);
    }
    enter_scratch_folder();
    write_bytes("data/train-images-idx3-ubyte", images, sizeof images);
    write_bytes("data/train-labels-idx1-ubyte", labels, sizeof labels);
    run_ok("cd data && for file in train*; do cp \"$file\" \"t10k${file#train}\"; done");
}

static double figure_in(const char *out, const char *row, const char *label) {
    EXPECT_TEXT(out, row);
    return number_after(strstr(out, row), label);
}

START_TEST(the_learned_schedule_beats_its_start) {
    write_data();
    const char *out = run_ok("loft-schedule --quick --data data --out out");
    ck_assert_double_lt(figure_in(out, "learned:", "loss"), figure_in(out, "0.01:", "loss"));
    EXPECT_TEXT(text_of(fopen("out/schedule.svg", "re")), "</svg>");
    ck_assert_double_gt(number_after(text_of(fopen("out/schedule.csv", "re")), "\n30,"), 0);
}
END_TEST

START_TEST(both_methods_find_the_wrong_labels) {
    write_data();
    const char *out = run_ok("loft-clean --quick --data data --out out");
    ck_assert_double_gt(figure_in(out, "by unrolling:", "F1"), 0.95);
    ck_assert_double_gt(figure_in(out, "implicitly:", "F1"), 0.95);
    EXPECT_TEXT(text_of(fopen("out/clean.svg", "re")), "</svg>");
    const char *weights = text_of(fopen("out/clean.csv", "re"));
    ck_assert(number_after(weights, "\n0,0,") > 0.5 && number_after(weights, "\n199,1,") < 0.5);
}
END_TEST

START_TEST(the_distilled_images_teach_every_class) {
    write_data();
    const char *out = run_ok("loft-distill --quick --data data --out out");
    ck_assert_double_eq(figure_in(out, "distilled:", "accuracy"), 100);
    EXPECT_TEXT(text_of(fopen("out/distill.png", "re")), "PNG");
    ck_assert(file_exists("out/images.safetensors"));
}
END_TEST

START_TEST(missing_or_scant_data_is_named) {
    write_data();
    expect_refusal("loft-schedule --data absent --out out", "dataset-fashion-mnist");
    expect_refusal("loft-distill --data absent --out out", "dataset-fashion-mnist");
    expect_refusal("loft-clean --data data --out out", "has 420 images, and the run needs 10000");
    expect_refusal("loft-clean --steps 0", "--steps");
    run_ok("rmdir out");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_learned_schedule_beats_its_start);
    tcase_add_test(tests, both_methods_find_the_wrong_labels);
    tcase_add_test(tests, the_distilled_images_teach_every_class);
    tcase_add_test(tests, missing_or_scant_data_is_named);
}
