/* Data sets from bytes, and the episode sampler. */
#include "data/writers.h"

/* Ten classes of 20 one-pixel images, each with a value of its own. */
static loft_dataset *numbered_images(bool backwards) {
    uint8_t pixels[200];
    int64_t labels[200];
    for (int i = 0; i < 200; i++) {
        labels[i] = backwards ? 9 - i / 20 : i / 20;
        pixels[i] = (uint8_t)(labels[i] * 20 + i % 20);
    }
    return loft_dataset_from_bytes(LOFT_DIMS(200, 1, 1, 1), pixels, labels);
}

static loft_tensor numbers_in(loft_episode task) {
    loft_tensor pixels = loft_concat((loft_tensor[]){task.support_x, task.query_x}, 2, 0);
    return loft_cast(loft_add_scalar(loft_mul_scalar(loft_flatten(pixels, 0), 255), 0.5), LOFT_I64);
}

START_TEST(tasks_never_overlap_cover_everything_and_repeat) {
    loft_dataset *set = numbered_images(false), *reordered = numbered_images(true);
    const loft_episode_options options = {sizeof options, 5, 1, 5};
    int visits[200] = {0};
    for (uint64_t index = 0; index < 1000; index++) {
        LOFT_SCOPE(scope);
        loft_key key = loft_key_fold(loft_key_from(1), index);
        loft_episode task = loft_sample_episode(set, key, &options);
        EXPECT_CLOSE(numbers_in(loft_sample_episode(reordered, key, &options)), numbers_in(task),
                     0);
        int64_t numbers[30], labels[30], faults = 0;
        loft_read(numbers_in(task), LOFT_I64, numbers, 30);
        loft_read(loft_concat((loft_tensor[]){task.support_y, task.query_y}, 2, 0), LOFT_I64,
                  labels, 30);
        for (int i = 0; i < 30; i++)
            visits[numbers[i]]++;
        for (int i = 0; i < 30; i++)
            for (int j = 0; j < i; j++)
                faults += numbers[i] == numbers[j] ||
                          (labels[i] == labels[j]) != (numbers[i] / 20 == numbers[j] / 20);
        ck_assert_int_eq(faults, 0);
    }
    for (int i = 0; i < 200; i++) /* 150 on average, give or take 11 */
        ck_assert(visits[i] > 95 && visits[i] < 205);
    EXPECT_ERROR(loft_sample_episode(
                     set, loft_key_from(1),
                     LOFT_OPTIONS(loft_episode_options, .ways = 5, .shots = 6, .queries = 15)),
                 ARGUMENT, "has 20 images, too few for 6 shots and 15 queries");
    EXPECT_ERROR(loft_sample_episode(set, loft_key_from(1),
                                     LOFT_OPTIONS(loft_episode_options, .ways = 11, .shots = 1)),
                 ARGUMENT, "11 ways");
    EXPECT_ERROR(loft_sample_episode(set, loft_key_from(1),
                                     LOFT_OPTIONS(loft_episode_options, 1, 1, .class_count = 2)),
                 ARGUMENT, "`classes` is null");
    loft_dataset_free(set);
    loft_dataset_free(reordered);
}
END_TEST

START_TEST(a_listed_class_turns_as_a_whole) {
    LOFT_SCOPE(scope);
    loft_dataset *set = loft_dataset_from_bytes(LOFT_DIMS(3, 1, 2, 2),
                                                (uint8_t[]){9, 9, 9, 9, 1, 2, 3, 4, 1, 2, 3, 4},
                                                (int64_t[]){0, 1, 1});
    loft_tensor turns[] = {VECTOR(1, 2, 3, 4), VECTOR(2, 4, 1, 3), VECTOR(3, 1, 4, 2),
                           VECTOR(4, 3, 2, 1)};
    int seen = 0;
    for (uint64_t seed = 0; seed < 40; seed++) {
        loft_tensor numbers = numbers_in(
            loft_sample_episode(set, loft_key_from(seed),
                                LOFT_OPTIONS(loft_episode_options, 1, 1, 1, .rotate = true,
                                             .classes = (int64_t[]){1}, .class_count = 1)));
        int corner = ((int)loft_item(loft_select(numbers, 0, 0)) - 1) & 3;
        EXPECT_CLOSE(numbers, loft_concat((loft_tensor[]){turns[corner], turns[corner]}, 2, 0), 0);
        seen |= 1 << corner;
    }
    ck_assert_int_eq(seen, 15);
    loft_dataset_free(set);
}
END_TEST

START_TEST(a_class_with_too_few_images_is_named_with_the_counts) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    const char *names[] = {"set/crow/1.png", "set/crow/2.png", "set/crow/3.png", "set/wren/1.png",
                           "set/wren/2.png"};
    for (int i = 0; i < COUNT(names); i++)
        write_dot(names[i], i);
    loft_dataset *set = load("set", 0);
    EXPECT_ERROR(
        loft_sample_episode(set, loft_key_from(1), LOFT_OPTIONS(loft_episode_options, 1, 1, 2)),
        ARGUMENT, "the class \"set/wren\" has 2 images, too few for 1 shots and 2 queries");
    EXPECT_ERROR(loft_dataset_file(set, 1, 2), INDEX, "the image 2 is outside [0, 2)");
    EXPECT_ERROR(loft_dataset_split(set, 2), INDEX, "the class 2 is outside [0, 2)");
    EXPECT_ERROR(loft_dataset_count(NULL, 0), ARGUMENT, "null");
    loft_dataset_free(set);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, tasks_never_overlap_cover_everything_and_repeat);
    tcase_add_test(tests, a_listed_class_turns_as_a_whole);
    tcase_add_test(tests, a_class_with_too_few_images_is_named_with_the_counts);
}
