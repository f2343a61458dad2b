/* The checksum of safetensors files, and so of checkpoints and models. */
#include "loft/checkpoint.h"
#include "loft/data.h"
#include "support/files.h"

/* Its CRCs are from Python's binascii.crc32, by the rule of docs/data.md. */
static const char sample[] =
    "\x80\0\0\0\0\0\0\0"
    "{\"__metadata__\":{\"loft.checksum\":\"crc32 data=560302f4 header=9f715507\"},"
    "\"x\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,8]}}   "
    "\x00\x00\x80\x3f\x00\x00\x20\xc0";

START_TEST(a_file_has_the_documented_bytes) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    loft_safetensors_save("a", table_of_one("x", loft_cast(VECTOR(1, -2.5), LOFT_F32)), NULL);
    size_t size;
    const unsigned char *bytes = read_bytes("a", &size);
    ck_assert_uint_eq(size, sizeof sample - 1);
    ck_assert_mem_eq(bytes, sample, sizeof sample - 1);
    EXPECT_VALUES(loft_params_get(loft_safetensors_load("a"), "x"), 0, 1, -2.5);
}
END_TEST

/* Where the data starts. */
static size_t header_end(const unsigned char *bytes) {
    uint64_t length;
    memcpy(&length, bytes, sizeof length);
    return sizeof length + length;
}

static void write_flipped(const unsigned char *bytes, size_t size, size_t bit) {
    unsigned char *copy = malloc(size);
    memcpy(copy, bytes, size);
    copy[bit / 8] ^= (unsigned char)(1 << bit % 8);
    write_bytes("flipped", copy, size);
    free(copy);
}

/* A wrong length can also be refused for reaching past the file, or for leaving no header. */
static const char *refusal_for(const unsigned char *bytes, size_t bit) {
    if (bit < 64)
        return "flipped: it";
    return bit / 8 < header_end(bytes)
               ? "flipped: it is damaged: its header does not match its checksum"
               : "flipped: it is damaged: its data does not match its checksum";
}

static const struct {
    const char *name;
    int tensors;
    const char *metadata[3];
} small_files[] = {{"no tensors", 0}, {"no metadata", 3}, {"metadata", 3, {"note", "text"}}};

ROW_TEST(every_flipped_bit_of_a_small_file_is_refused, small_files) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    loft_tensor tensors[] = {VECTOR(0, 1), LABELS(7), loft_less(VECTOR(-1, 1), scalar(0))};
    loft_safetensors_save("a",
                          loft_params_from((const char *[]){"x", "n", "b"}, tensors, row->tensors),
                          LOFT_OPTIONS(loft_save_options, .metadata = row->metadata));
    ck_assert_int_eq(loft_params_count(loft_safetensors_load("a")), row->tensors);
    size_t size;
    const unsigned char *bytes = read_bytes("a", &size);
    for (size_t bit = 0; bit < 8 * size; bit++) {
        write_flipped(bytes, size, bit);
        EXPECT_ERROR(loft_safetensors_load("flipped"), FORMAT, refusal_for(bytes, bit));
        char text[8];
        if (bit / 8 < header_end(bytes))
            EXPECT_ERROR(loft_safetensors_metadata("flipped", "note", text, sizeof text), FORMAT,
                         refusal_for(bytes, bit));
    }
}
END_TEST

START_TEST(two_hundred_random_flips_in_a_checkpoint_are_refused_and_change_nothing) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    loft_module model = seeded(loft_model_mlp((int64_t[]){1, 30, 30, 1}, 4, loft_nn_tanh), 1);
    loft_optim adam = loft_adam(loft_module_params(model), 0.1);
    loft_backward(loft_sum(loft_forward(model, COLUMN(1))));
    loft_optim_step(adam);
    int64_t iteration = 1;
    loft_checkpoint *parts = loft_checkpoint_new();
    loft_checkpoint_add_module(parts, "model", model);
    loft_checkpoint_add_optim(parts, "optimizer", adam);
    loft_checkpoint_add_values(parts, "iteration", LOFT_I64, &iteration, 1);
    loft_checkpoint_add_setting(parts, "preset", "sine");
    loft_checkpoint_save(parts, "saved");
    loft_module_init(model, loft_key_from(2));
    loft_tensor weights = loft_params_flatten(loft_module_params(model));
    iteration = 2;

    size_t size;
    const unsigned char *bytes = read_bytes("saved", &size);
    for (uint64_t seed = 0; seed < 200; seed++) {
        size_t bit = (size_t)loft_key_below(loft_key_from(seed), 8 * (int64_t)size);
        write_flipped(bytes, size, bit);
        EXPECT_ERROR(loft_checkpoint_load(parts, "flipped"), FORMAT, refusal_for(bytes, bit));
    }
    ck_assert_int_eq(iteration, 2);
    EXPECT_CLOSE(loft_params_flatten(loft_module_params(model)), weights, 0);
    loft_checkpoint_load(parts, "saved");
    ck_assert_int_eq(iteration, 1);
    loft_checkpoint_free(parts);
}
END_TEST

START_TEST(bytes_after_the_data_are_damage) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    write_bytes("longer", sample, sizeof sample); /* with the literal's terminator */
    EXPECT_ERROR(loft_safetensors_load("longer"), FORMAT, "longer: it is damaged: its data");
}
END_TEST

START_TEST(a_checksum_that_was_copied_from_another_file_is_refused) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    static const char moved[] =
        "\x50\0\0\0\0\0\0\0{\"__metadata__\":{\"a\":\"b\",\"loft.checksum\":"
        "\"crc32 data=00000000 header=00000000\"}}";
    write_bytes("moved", moved, sizeof moved - 1);
    EXPECT_ERROR(loft_safetensors_load("moved"), FORMAT, "must drop \"loft.checksum\"");
    const char *metadata[] = {"loft.checksum", "mine", NULL};
    EXPECT_ERROR(loft_safetensors_save("a", table_of_one("x", scalar(1)),
                                       LOFT_OPTIONS(loft_save_options, .metadata = metadata)),
                 ARGUMENT, "a: the key \"loft.checksum\" is reserved");
    ck_assert(!file_exists("a"));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_file_has_the_documented_bytes);
    ADD_ROWS(tests, every_flipped_bit_of_a_small_file_is_refused);
    tcase_add_test(tests, two_hundred_random_flips_in_a_checkpoint_are_refused_and_change_nothing);
    tcase_add_test(tests, bytes_after_the_data_are_damage);
    tcase_add_test(tests, a_checksum_that_was_copied_from_another_file_is_refused);
}
