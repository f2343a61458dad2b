/* Labelled examples from tables, arrays, the benchmarks' files and images. */
#include "data/writers.h"
#include "loft/labelled.h"

#include <inttypes.h>

/* A line for each example: its row, split, label and first three elements. Null on failure. */
static const char *examples_of(const char *path, loft_image_options options) {
    static const char *const splits[] = {"", "train ", "val ", "test "};
    options.size = sizeof options;
    loft_labelled *set = loft_labelled_load(path, &options);
    if (!set)
        return NULL;
    FILE *text = tmpfile();
    int64_t size = 1;
    for (int axis = 0; axis < set->shape.count; axis++) {
        size *= set->shape.at[axis];
        fprintf(text, "%s%" PRId64, axis ? "x" : set->bytes ? "bytes " : "", set->shape.at[axis]);
    }
    for (int64_t i = 0; i < set->count; i++) {
        fprintf(text, "\n%" PRId64 " %s%s:", set->rows[i], splits[set->splits[i]], set->labels[i]);
        for (int64_t k = i * size; k < i * size + (size < 3 ? size : 3); k++)
            fprintf(text, " %g", set->bytes ? (float)set->bytes[k] : set->numbers[k]);
    }
    loft_labelled_free(set);
    return text_of(text);
}

static void expect_examples(const char *path, loft_image_options options, const char *want) {
    const char *got = examples_of(path, options);
    EXPECT_OK();
    ck_assert_str_eq(got, want);
}

#define PLAIN ((loft_image_options){0})
#define TABLE "2\n0 a: 1234.5 -0.25\n1 7: 2 nan\n2 a: 0.125 3"

static const struct {
    const char *name, *text;
    loft_image_options options;
} tables[] = {
    {"plain", "f,g,label\n1234.5,-0.25,a\n2,,7\n0.125,3,a\n"},
    {"from Windows", "\xEF\xBB\xBF"
                     "f,g,Label\r\n1234.5,-0.25,a\r\n2,NA,7\r\n0.125,3,a"},
    {"decimal commas", "sep=;\nf;g;class;\n1.234,5;-0,25;a;\n2;#N/A;7,0;\n0,125;3;a;\n;;;\n"},
    {"decimal commas in quotes", "f,g,y\n\"1234,5\",\"-2,5E-1\",a\n2,?,7.0\n\"0,125\",3,a\n"},
    {"titles and comments", "Class,3b\nSizes; May,,\n\n# by "
                            "hand\nf,g,label\n1234.5,-.25,a\n\n2,,7\nf,g,label\n0.125,3,a\n"},
    {"tabs, with the label first", "target\tf\tg\na\t1,234.5\t(0.25)\n7\t2\t\na\t12.5%\t+3\n"},
    {"bars and currencies", "f | g | label\n$1 234.50 | \xE2\x88\x92"
                            "0.25 | a\n$2 | - | 7\n$0.125 | 3 | a\n"},
    {"spaces", "f g label\n1234.5  -0.25 a\n 2 nan 7\n0.125 3 a \n"},
    {"a named label", "f,kind,y\n1234.5,a,-0.25\n2,7,\n0.125,a,3\n", {.label = "Kind"}},
    {"no headings", "1234.5,-0.25,a\n2,,7\n0.125,3,a\n", {.label = "3"}},
    {"Windows-1252",
     "gr\xF6\xDF"
     "e,g,label\n1234.5,-0.25,a\n2,,7\n0.125,3,a\n",
     {.encoding = "CP1252"}}};

ROW_TEST(a_table_reads_the_same_however_it_was_saved, tables) {
    enter_scratch_folder();
    write_text("t.csv", row->text);
    expect_examples("t.csv", row->options, TABLE);
}
END_TEST

static const struct {
    const char *name, *text, *cause;
} bad_tables[] = {
    {"empty", "\n", "t.csv: it has no rows"},
    {"headings alone", "f,label\n", "no rows below its headings"},
    {"no label column", "f,kind\n1,a\n",
     "line 1 has no column headed \"label\": give --label one of \"f\", \"kind\""},
    {"no headings", "1,2,a\n", "give --label the number"},
    {"a short row", "f,g,label\n1,2,a\n1,b\n1,2,a\n1,2,a\n",
     "line 3 has 2 cells between ',', but line 1 has 3"},
    {"a long row", "f,g,label\n1,2,a\n1,2,5,b\n", "line 3 has 4 cells"},
    {"no label", "f,label\n1,a\n2,\n3,\n4,b\n5,b\n6,b\n", "there is no label on lines 3, 4"},
    {"two marks", "f;label\n1.5;a\n1,5;b\n", "\"1.5\" on line 2 and \"1,5\" on line 3"},
    {"an ambiguous mark", "f;label\n987;a\n1.234;b\n", "line 3 has \"1.234\" in the column \"f\""},
    {"two headings alike", "f,f,label\n1,2,a\n", "two columns headed \"f\""},
    {"an open quote", "f,label\n1,\"a\n2,b\n", "line 2 has a quote that is never closed"},
    {"two spellings", "f,label\n1,Cat\n2,cat\n", "line 2 has the label \"Cat\" and line 3 \"cat\""},
    {"not UTF-8", "f,label\n1,caf\xE9\n",
     "line 2 is not UTF-8 text: convert it to UTF-8, or give its encoding"}};

ROW_TEST(a_bad_table_is_refused_with_its_place, bad_tables) {
    enter_scratch_folder();
    write_text("t.csv", row->text);
    EXPECT_ERROR(examples_of("t.csv", PLAIN), FORMAT, row->cause);
}
END_TEST

START_TEST(a_table_keeps_its_cells_and_its_rows_their_numbers) {
    enter_scratch_folder();
    write_text("t.csv",
               "Birds\n,wing,split,label\n7,\"long, thin\",train,a\n8,NA,test,\n\n9,x,test,b\n");
    const loft_image_options skipping = {sizeof skipping, .skip_bad = true};
    expect_examples("t.csv", skipping, "2\n0 train a: 7 nan\n2 test b: 9 nan");
    loft_labelled *t = loft_labelled_load("t.csv", &skipping);
    ck_assert_str_eq(t->headings[0], "column 1");
    ck_assert_str_eq(t->cells[1], "long, thin");
    ck_assert_int_eq(t->lines[1], 6);
    loft_labelled_free(t);
    write_text("t.csv", "f,g\n1,2\n");
    expect_examples("t.csv", (loft_image_options){.unlabelled = true}, "2\n0 : 1 2");
}
END_TEST

static const struct {
    const char *name, *start, *repeated, *cause;
    int times;
} huge_tables[] = {
    {"columns", "label", ",a", "line 1 is over the limit of 10,000 columns", 10000},
    {"a cell", "f,label\n1,", "a", "line 2 has a cell over the limit of 64 KiB", 65537},
    {"rows", "f,label\n", "1,a\n", "over the limit of 2,000,000 rows", 2000001}};

ROW_TEST(a_table_over_a_limit_is_refused, huge_tables) {
    enter_scratch_folder();
    FILE *file = fopen("t.csv", "we");
    fputs(row->start, file);
    for (int i = 0; i < row->times; i++)
        fputs(row->repeated, file);
    fclose(file);
    EXPECT_ERROR(examples_of("t.csv", PLAIN), FORMAT, row->cause);
}
END_TEST

typedef struct array {
    const char *file, *type, *shape, *bytes; /* without bytes, they count up from 0 */
    size_t size;
    bool is_fortran;
} array;

#define X(shape, size)                                                                             \
    { "x.npy", "|u1", shape, NULL, size }
#define Y                                                                                          \
    { "y.npy", "|i1", "2,", "\3\xFF", 2 }

/* clang-format off */
static const struct {
    const char *name;
    array arrays[4];
    const char *examples, *cause;
} archives[] = {
    {"grey images", {X("2,8,8", 128), Y}, "bytes 1x8x8\n0 3: 0 1 2\n1 -1: 64 65 66"},
    {"channels first", {X("2,3,8,8", 384), Y}, "bytes 3x8x8\n0 3: 0 1 2\n1 -1: 192 193 194"},
    {"channels last", {X("2,8,9,3", 432), Y}, "bytes 3x8x9\n0 3: 0 3 6\n1 -1: 216 219 222"},
    {"Fortran order", {{"X.npy", "|u1", "2,3", NULL, 6, true}, Y}, "bytes 3\n0 3: 0 2 4\n1 -1: 1 3 5"},
    {"floats, and objects beside them",
     {{"x.npy", ">f2", "2,", "\x3E\0\xC0\0", 4}, Y, {"names.npy", "|O", "2,", "ab", 2}},
     "1\n0 3: 1.5\n1 -1: -2"},
    {"texts", {X("2,1", 2), {"labels.npy", "<U1", "2,", "\xE9\0\0\0b\0\0", 8}},
     "bytes 1\n0 \xC3\xA9: 0\n1 b: 1"},
    {"one-hot rows", {X("2,1", 2), {"y.npy", "|b1", "2,3", "\0\0\1\1\0", 6}},
     "bytes 1\n0 2: 0\n1 0: 1"},
    {"splits", {{"x_test.npy", "|u1", "1,", "\7", 1}, {"y_test.npy", "|u1", "1,", "\1", 1},
                {"train_images.npy", "|u1", "1,", "\5", 1}, {"train_labels.npy", "|u1", "1,1", "\2", 1}},
     "bytes 1\n0 train 2: 5\n0 test 1: 7"},
    {"other lengths", {X("3,2", 6), Y}, .cause = "a.npz: x has 3 examples, but y has 2 labels"},
    {"no labels", {X("3,2", 6)}, .cause = "it needs arrays named x and y, and has: x"},
    {"fractions", {X("2,1", 2), {"y.npy", ">f2", "2,", "\0\0\x3E", 4}}, .cause = "y[1] is 1.5"},
    {"two labels in a row", {X("2,1", 2), {"y.npy", "|u1", "2,2", "\0\1\1\1", 4}},
     .cause = "y[1] is not a one-hot row"}};
/* clang-format on */

ROW_TEST(an_npz_gives_its_examples_or_its_fault, archives) {
    enter_scratch_folder();
    const char *names[4];
    int count = 0;
    for (const array *a = row->arrays; count < 4 && a->file; a++) {
        char header[128];
        int length =
            snprintf(header, sizeof header, "{'descr':'%s','fortran_order':%s,'shape':(%s)}",
                     a->type, a->is_fortran ? "True" : "False", a->shape);
        FILE *file = fopen(a->file, "we");
        fprintf(file, "\x93NUMPY\1%c%c%c%s", 0, length, 0, header);
        for (size_t i = 0; i < a->size; i++)
            fputc(a->bytes ? a->bytes[i] : (int)i, file);
        fclose(file);
        names[count++] = a->file;
    }
    write_archive("a.npz", names, count, "");
    if (row->examples) {
        expect_examples("a.npz", PLAIN, row->examples);
    } else {
        ck_assert(!examples_of("a.npz", PLAIN));
        EXPECT_TEXT(pending_message(), row->cause);
        loft_clear_error();
    }
}
END_TEST

START_TEST(the_files_of_mnist_and_cifar_are_read_alone_or_by_folder) {
    enter_scratch_folder();
    uint8_t images[16 + 64] = {0, 0, 8, 3, 0, 0, 0, 1, 0, 0, 0, 8, 0, 0, 0, 8, 1, 2, 3};
    write_bytes("m/train-images-idx3-ubyte", images, sizeof images);
    write_bytes("m/t10k-images.idx3-ubyte", images, sizeof images);
    write_bytes("m/train-labels-idx1-ubyte", "\0\0\10\1\0\0\0\1\7", 9);
    EXPECT_ERROR(examples_of("m", PLAIN), IO, "m/t10k-labels.idx1-ubyte: No such file");
    write_bytes("m/t10k-labels.idx1-ubyte", "\0\0\10\1\0\0\0\1\5", 9);
    expect_examples("m", PLAIN, "bytes 1x8x8\n0 test 5: 1 2 3\n0 train 7: 1 2 3");
    expect_examples("m/train-images-idx3-ubyte", PLAIN, "bytes 1x8x8\n0 train 7: 1 2 3");

    static const uint8_t record[3074] = {4, 42, 1, 2, 3};
    write_bytes("c/data_batch_1.bin", record, 3073);
    write_bytes("c/data_batch_2.bin", record + 1, 3073);
    write_bytes("c/test.bin", record, 3074);
    expect_examples("c", PLAIN,
                    "bytes 3x32x32\n0 train 4: 42 1 2\n1 train 42: 1 2 3\n0 test 42: 1 2 3");
    write_bytes("c/test.bin", record, 3000);
    EXPECT_ERROR(examples_of("c", PLAIN), FORMAT,
                 "c/test.bin: its 3000 bytes are not whole records");
}
END_TEST

START_TEST(a_csv_is_a_list_if_its_images_are_there) {
    enter_scratch_folder();
    write_png("set/a/1.png", PNG_FORMAT_GRAY, 1, 2, "MM");
    write_png("set/b/2.png", PNG_FORMAT_GRAY, 5, 5, "NNNNNNNNNNNNNNNNNNNNNNNNN");
    loft_image_options options = {.channels = 1, .largest_side = 4};
    expect_examples("set", options, "bytes 1x1x2\n0 a: 77 77\n1 b: 78 78");
    write_text("set/l.csv", "path,label,breed\nb/2.png,dog,pug\n");
    options.label = "breed";
    expect_examples("set/l.csv", options, "bytes 1x4x4\n0 pug: 78 78 78");
    write_text("set/l.csv", "path,label\n3.png,dog\n");
    EXPECT_ERROR(examples_of("set/l.csv", PLAIN), IO, "line 2 names \"3.png\"");
    write_text("set/l.csv", "path,f,g,h,label\n3.png,1,2,3,dog\n");
    expect_examples("set/l.csv", PLAIN, "4\n0 dog: nan 1 2");
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_table_reads_the_same_however_it_was_saved);
    ADD_ROWS(tests, a_bad_table_is_refused_with_its_place);
    tcase_add_test(tests, a_table_keeps_its_cells_and_its_rows_their_numbers);
    ADD_ROWS(tests, a_table_over_a_limit_is_refused);
    ADD_ROWS(tests, an_npz_gives_its_examples_or_its_fault);
    tcase_add_test(tests, the_files_of_mnist_and_cifar_are_read_alone_or_by_folder);
    tcase_add_test(tests, a_csv_is_a_list_if_its_images_are_there);
}
