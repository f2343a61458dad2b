/* NumPy's files, and telling one kind of tensor file from another. */
#include "data/writers.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

static void write_npy(const char *path, int version, const char *header, const char *data,
                      size_t size) {
    char bytes[512], *end = stpcpy(bytes, "\x93NUMPY");
    uint32_t length = (uint32_t)strlen(header);
    end = mempcpy(mempcpy(end, (char[]){(char)version, 0}, 2), &length, version == 1 ? 2 : 4);
    end = mempcpy(mempcpy(end, header, length), data, size);
    write_bytes(path, bytes, (size_t)(end - bytes));
}

#define HEADER(type, order, shape)                                                                 \
    "{'descr': " type ", 'fortran_order': " order ", 'shape': " shape ", }\n"

static loft_tensor load_raw(int version, const char *header, const char *data, size_t size) {
    write_npy("raw.npy", version, header, data, size);
    return loft_npy_load("raw.npy");
}

START_TEST(every_type_reads_in_either_byte_order_and_each_version) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    const struct {
        const char *code, *big_endian;
        loft_dtype becomes;
        double value;
    } types[] = {{"f2", "\xC1\x00", LOFT_F32, -2.5},
                 {"f4", "\xC0\x20\0\0", LOFT_F32, -2.5},
                 {"f8", "\xC0\x04\0\0\0\0\0\0", LOFT_F64, -2.5},
                 {"i1", "\xFE", LOFT_I64, -2},
                 {"i2", "\xFE\x00", LOFT_I64, -512},
                 {"i4", "\xFF\xFF\xFF\xFE", LOFT_I64, -2},
                 {"i8", "\xFF\xFF\xFF\xFF\0\0\0\0", LOFT_I64, -0x1p32},
                 {"u1", "\xFE", LOFT_I64, 254},
                 {"u2", "\xFE\x00", LOFT_I64, 65024},
                 {"u4", "\x80\0\0\0", LOFT_I64, 0x1p31},
                 {"u8", "\x40\0\0\0\0\0\0\0", LOFT_I64, 0x1p62},
                 {"b1", "\1", LOFT_BOOL, 1}};
    for (int i = 0; i < 6 * COUNT(types); i++) {
        int size = types[i / 6].code[1] & 15, is_big = i % 2;
        char header[128], data[32] = "";
        for (int j = 0; j < size; j++)
            data[size + j] = types[i / 6].big_endian[is_big ? j : size - 1 - j];
        snprintf(header, sizeof header, HEADER("'%c%s'", "False", "(2,)"), "<>"[is_big],
                 types[i / 6].code);
        loft_tensor x = load_raw(1 + i % 3, header, data, 2 * (size_t)size);
        EXPECT_VALUES(x, 0, 0, types[i / 6].value);
        ck_assert_int_eq(loft_dtype_of(x), types[i / 6].becomes);
    }
}
END_TEST

START_TEST(fortran_order_scalars_and_other_spellings_read) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    EXPECT_CLOSE(load_raw(1, HEADER("'|u1'", "True", "(2, 1, 3)"), "\1\4\2\5\3\6", 6),
                 loft_reshape(VECTOR(1, 2, 3, 4, 5, 6), LOFT_DIMS(2, 1, 3)), 0);
    EXPECT_CLOSE(load_raw(1, HEADER("'|u1'", "True", "()"), "\7", 1), scalar(7), 0);
    EXPECT_CLOSE(
        load_raw(1, "{\"shape\":(2L,1L),\"fortran_order\":False,\"descr\":\"u1\"}", "\1\2", 2),
        COLUMN(1, 2), 0);
    ck_assert_int_eq(loft_size(load_raw(2, HEADER("'<f4'", "False", "(0, 5)"), "", 0), 1), 5);
}
END_TEST

START_TEST(what_is_no_plain_array_is_refused_by_name) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    const char *const cases[][2] = {
        {HEADER("'|O'", "False", "(1,)"), "raw.npy: it is a pickled array"},
        {HEADER("[('a', '<i4'), ('b', '<f4')]", "False", "(1,)"), "raw.npy: it is a record array"},
        {HEADER("'<c8'", "False", "(1,)"), "<c8, of complex numbers"},
        {HEADER("'<U2'", "False", "(1,)"), "an array of texts"},
        {HEADER("'<M8[ns]'", "False", "(1,)"), "of times"},
        {HEADER("'<f16'", "False", "(1,)"), "the type <f16"},
        {HEADER("'<u8'", "False", "(1,)"), "too large for int64"},
        {HEADER("'<f4'", "False", "(3,)"), "cut short: its header promises 12 bytes"},
        {HEADER("'<f4'", "False", "(1000000, 1000000)"), "cut short"},
        {HEADER("'<f4'", "False", "(0, 99999999999999999999)"), "its shape is not"},
        {HEADER("'<f4'", "False", "(1, 1, 1, 1, 1, 1, 1, 1, 1)"), "its shape is not up to 8"},
        {HEADER("'<f4'", "False", "(-1,)"), "its header is damaged"},
        {HEADER("'<f4'", "0", "(1,)"), "its header is damaged"},
        {"{'descr': '<f4', 'shape': ()}", "its header is damaged"}};
    for (int i = 0; i < COUNT(cases); i++)
        EXPECT_ERROR(load_raw(1, cases[i][0], "1234567\xFF", 8), FORMAT, cases[i][1]);
    EXPECT_ERROR(load_raw(4, cases[0][0], "", 0), FORMAT, "version 4, and loft reads 1 to 3");
    write_bytes("long", "\x93NUMPY\2\0\xFF\xFF\xFF\x7F{}", 14);
    EXPECT_ERROR(loft_npy_load("long"), FORMAT, "long: its header is over the limit of 64 KiB");
    ck_assert_int_eq(loft_live_bytes(), 0);
}
END_TEST

/* The answer is numpy.save's. */
START_TEST(a_saved_array_has_numpys_bytes) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    loft_npy_save(
        "a.npy",
        loft_transpose(
            loft_reshape(loft_less(VECTOR(0, 0, 1, 1, 1, 0), scalar(1)), LOFT_DIMS(3, 2)), 0, 1));
    char want[160];
    int length = snprintf(want, sizeof want, "\x93NUMPY\1%cv%c%-117s\n\1%c%c\1%c\1", 0, 0,
                          "{'descr': '|b1', 'fortran_order': False, 'shape': (2, 3), }", 0, 0, 0);
    size_t size;
    ck_assert_mem_eq(read_bytes("a.npy", &size), want, (size_t)length);
    ck_assert_int_eq(size, length);
}
END_TEST

static const struct {
    const char *name;
    bool compress;
} packings[] = {{"stored", false}, {"deflated", true}};

ROW_TEST(every_type_and_name_comes_back_from_an_npz, packings) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    const char *names[] = {"mask", "caf\xC3\xA9/0.weight", ".turned.npy", "count", "empty",
                           "zeros"};
    loft_tensor x = randn(1, LOFT_DIMS(2, 3));
    loft_tensor tensors[] = {loft_less(x, scalar(0)),   loft_cast(x, LOFT_F32),
                             loft_transpose(x, 0, 1),   loft_scalar(LOFT_I64, -7),
                             randn(2, LOFT_DIMS(0, 3)), loft_full(LOFT_F32, LOFT_DIMS(50000), 0)};
    loft_params saved = loft_params_from(names, tensors, COUNT(names));
    const loft_npz_options options = {sizeof options, .compress = row->compress};
    loft_neg(LOFT_NONE); /* saving works while an error is pending */
    ck_assert(loft_npz_save("a", saved, &options) == LOFT_OK && loft_npy_save("b", x) == LOFT_OK);
    EXPECT_ERROR(0, HANDLE, "loft_neg");
    EXPECT_CLOSE(loft_npy_load("b"), x, 0);
    loft_params loaded = loft_npz_load("a");
    ck_assert_int_eq(loft_params_count(loaded), COUNT(names));
    for (int i = 0; i < COUNT(names); i++) {
        ck_assert_str_eq(loft_params_name(loaded, i), names[i]);
        ck_assert_int_eq(loft_dtype_of(loft_params_at(loaded, i)), loft_dtype_of(tensors[i]));
        EXPECT_CLOSE(loft_params_at(loaded, i), tensors[i], 0);
    }
    struct stat status;
    ck_assert(stat("a", &status) == 0 && (status.st_size < 5000) == options.compress);
    loft_npz_save("none", loft_params_from(NULL, NULL, 0), &options);
    ck_assert_int_eq(loft_params_count(loft_npz_load("none")), 0);
}
END_TEST

START_TEST(an_npz_can_be_zip64_and_its_faults_name_the_array) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    write_npy("x.npy", 1, HEADER("'|u1'", "False", "(3,)"), "abc", 3);
    write_npy("y.npy", 1, HEADER("'|O'", "False", "(3,)"), "abc", 3);
    const char *names[] = {"x.npy", "y.npy"};
    write_archive("a.npz", names, 2, "");
    EXPECT_ERROR(loft_npz_load("a.npz"), FORMAT, "a.npz: y.npy: it is a pickled array");
    ck_assert_int_eq(loft_live_bytes(), 0);
    write_npy("y.npy", 1, HEADER("'<U2'", "False", "(2,)"), "a\0\0\0\xE9\0\0\0b\0\0\0\0\0\0", 16);
    write_archive("a.npz", names, 2, "");
    EXPECT_CLOSE(loft_params_get(loft_npz_load("a.npz"), "y"),
                 loft_reshape(VECTOR('a', 0xE9, 'b', 0), LOFT_DIMS(2, 2)), 0);
    write_archive("a.npz", names, 1, "zip64,compression=store");
    EXPECT_VALUES(loft_params_get(loft_npz_load("a.npz"), "x"), 0, 'a', 'b', 'c');
    size_t size;
    char bytes[512];
    memcpy(bytes, read_bytes("a.npz", &size), sizeof bytes);
    for (size_t kept = 0; kept < size; kept++) {
        write_bytes("cut", bytes, kept);
        EXPECT_ERROR(loft_npz_load("cut"), FORMAT, "cut: ");
    }
    *(char *)memmem(bytes, size, "abc", 3) = 'A';
    write_bytes("flipped", bytes, size);
    EXPECT_ERROR(loft_npz_load("flipped"), FORMAT, "flipped: x.npy: the archive cannot be read");
}
END_TEST

START_TEST(a_failed_save_leaves_the_old_file) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    loft_npy_save("a", scalar(1));
    loft_npz_save("b", table_of_one("x", scalar(1)), NULL);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, 100000});
    loft_tensor large = randn(1, LOFT_DIMS(20000));
    EXPECT_ERROR(loft_npy_save("a", large), IO, "a: File too large");
    for (int compress = 0; compress < 2; compress++)
        EXPECT_ERROR(
            loft_npz_save("b", table_of_one("x", large), LOFT_OPTIONS(loft_npz_options, compress)),
            IO, "b: File too large");
    EXPECT_ERROR(loft_npz_save("b", table_of_one("\xFF", large), NULL), ARGUMENT, "not UTF-8");
    EXPECT_ERROR(loft_npy_save("a", LOFT_NONE), HANDLE, "a live tensor");
    EXPECT_VALUES(loft_npy_load("a"), 0, 1);
    EXPECT_VALUES(loft_params_at(loft_npz_load("b"), 0), 0, 1);
}
END_TEST

START_TEST(a_file_of_another_kind_is_told_what_it_is) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    write_text("model/data.pkl", "\x80\x02}");
    write_archive("new.pth", (const char *[]){"model/data.pkl"}, 1, "");
    write_text("old.pth", "\x80\x02\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19.");
    write_bytes("bare.pth", "PK\3\4\0\0\0\0 model/data.pkl",
                23); /* as a length, that is a small one */
    for (int i = 0; i < 3; i++) {
        const char *path = ((const char *[]){"new.pth", "old.pth", "bare.pth"})[i];
        EXPECT_ERROR(loft_safetensors_load(path), FORMAT, "a PyTorch .pth file: convert it");
        EXPECT_ERROR(loft_npz_load(path), FORMAT, "convert-pth.py");
        EXPECT_ERROR(loft_npy_load(path), FORMAT, "convert-pth.py");
    }
    loft_npy_save("a.npy", scalar(1));
    loft_npz_save("a.npz", table_of_one("x", scalar(1)), NULL);
    loft_safetensors_save("a", table_of_one("x", scalar(1)), NULL);
    write_text("pointer", "version https://git-lfs.github.com/spec/v1\n");
    EXPECT_ERROR(loft_npz_load("a.npy"), FORMAT, "it is not an .npz file: it is an .npy file");
    EXPECT_ERROR(loft_npy_load("a"), FORMAT, "it is a safetensors file");
    EXPECT_ERROR(loft_safetensors_load("a.npz"), FORMAT, "or an .npz file");
    EXPECT_ERROR(loft_safetensors_load("pointer"), FORMAT, "it is a Git LFS pointer");
    write_bytes("long", "\0\0\0\0\1\0\0\0{}", 10);
    EXPECT_ERROR(loft_safetensors_load("long"), FORMAT, "its header is over the limit of 100 MB");
}
END_TEST

/* The answers are numpy.load's. */
START_TEST(the_samples_read_as_numpy_reads_them) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_npy_load(SHARED_DATA "/formats/npy/f-order.npy");
    EXPECT_CLOSE(x, loft_npy_load(SHARED_DATA "/formats/npy/c-order.npy"), 0);
    EXPECT_VALUES(loft_select(x, 2, 3), 0, 1, 2, 3, 4, 5, 6);
    loft_params packed = loft_npz_load(SHARED_DATA "/formats/npy/compressed.npz");
    EXPECT_VALUES(loft_params_get(packed, "ints"), 0, 1, 2, 3, 4);
    EXPECT_ERROR(loft_npy_load(SHARED_DATA "/formats/npy/pickle.npy"), FORMAT, "pickled");
    EXPECT_ERROR(loft_npy_load(SHARED_DATA "/formats/npy/structured.npy"), FORMAT, "record");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_type_reads_in_either_byte_order_and_each_version);
    tcase_add_test(tests, fortran_order_scalars_and_other_spellings_read);
    tcase_add_test(tests, what_is_no_plain_array_is_refused_by_name);
    tcase_add_test(tests, a_saved_array_has_numpys_bytes);
    ADD_ROWS(tests, every_type_and_name_comes_back_from_an_npz);
    tcase_add_test(tests, an_npz_can_be_zip64_and_its_faults_name_the_array);
    tcase_add_test(tests, a_failed_save_leaves_the_old_file);
    tcase_add_test(tests, a_file_of_another_kind_is_told_what_it_is);
    if (file_exists(SHARED_DATA))
        tcase_add_test(tests, the_samples_read_as_numpy_reads_them);
}
