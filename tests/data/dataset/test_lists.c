/* CSV lists of images and labels. */
#include "data/writers.h"

#define CAFE "caf\xC3\xA9"

static void write_images(void) {
    enter_scratch_folder();
    write_dot("set/images/1.jpg", 1);
    write_dot("set/images/2 b.jpg", 2);
    write_dot("set/images/" CAFE ".jpg", 3);
}

START_TEST(lists_give_classes_and_splits_in_a_folder_or_an_archive) {
    write_images();
    write_dot("set/images/unlisted.jpg", 4);
    write_dot("set/test/owl/1.jpg", 5);
    write_text("set/train.csv", "filename,label\n2 b.jpg,crow\n1.jpg,crow\n");
    write_text("set/VAL.CSV", "filename,label\nimages\\cafe\xCC\x81.jpg,wren\n");
    write_text("set/test.csv", "filename,label\n1.jpg,owl\n../set/images/1.jpg,crow\n");
    const char *names[] = {"set/images/1.jpg",
                           "set/images/2 b.jpg",
                           "set/images/caf\xC3\xA9.jpg",
                           "set/images/unlisted.jpg",
                           "set/test/owl/1.jpg",
                           "set/train.csv",
                           "set/VAL.CSV",
                           "set/test.csv"};
    write_archive("set.zip", names, COUNT(names), "");
    write_archive("set.tar.gz", names, COUNT(names), "");
    for (int i = 0; i < 3; i++)
        ck_assert_str_eq(describe(((const char *[]){"set", "set.zip", "set.tar.gz"})[i]),
                         "set/VAL/wren (val): images/" CAFE ".jpg=3\n"
                         "set/test/crow (test): set/images/1.jpg=1\n"
                         "set/test/owl (test): 1.jpg=5\n"
                         "set/train/crow (train): 1.jpg=1 2 b.jpg=2\n");
}
END_TEST

START_TEST(a_list_reads_the_same_however_it_was_saved) {
    write_images();
    const char *const lists[] = {
        "filename,label\n1.jpg,a\n2 b.jpg,a\n" CAFE ".jpg," CAFE "\n",
        "\xEF\xBB\xBF"
        "filename,label\r\n1.jpg,a\r\n2 b.jpg,a\r\n" CAFE ".jpg," CAFE,
        "sep=;\rLabel;File Name;\ra;1.jpg;\r;;\r" CAFE ";" CAFE ".jpg;\ra;2 b.jpg;\r\r",
        "Birds, 5\" prints; 2024\n\n,id,filename,class\n,7,1.jpg,a\n \n,8,2 b.jpg,a\n,9," CAFE
        ".jpg," CAFE,
        "\"filename\", \"label\"\n\"1.jpg\", \"a\"\n 2 b.jpg ,a\xC2\xA0\n" CAFE
        ".jpg,cafe\xCC\x81\n",
        "filename\tlabel\tnote\n1.jpg\ta\t\"two\nlines, \"\"quoted\"\"\"\n2 "
        "b.jpg\ta\ncaf\xE9.jpg\tcaf\xE9\n",
        "1.jpg,a\n2 b.jpg,a\n" CAFE ".jpg," CAFE "\n",
        "Datei;Art\n1.jpg;a\n2 b.jpg;a\n" CAFE ".jpg;" CAFE "\n",
        "filename,label\n1.jpg,a\n# more, from May\nfilename,label\n2 b.jpg,a\n" CAFE ".jpg," CAFE};
    const char *want = "birds/a: 1.jpg=1 2 b.jpg=2\nbirds/" CAFE ": " CAFE ".jpg=3\n";
    for (int i = 0; i < COUNT(lists); i++) {
        write_text("set/birds.csv", lists[i]);
        ck_assert_str_eq(describe("set/birds.csv"), want);
    }
    uint16_t wide[] =
        u"\uFEFFfilename\tlabel\r\n1.jpg\ta\r\n2 b.jpg\ta\r\ncaf\u00E9.jpg\tcaf\u00E9";
    for (int order = 0; order < 2; order++) {
        write_bytes("set/birds.csv", wide, sizeof wide - 2);
        ck_assert_str_eq(describe("set/birds.csv"), want);
        for (int i = 0; i < COUNT(wide); i++)
            wide[i] = __builtin_bswap16(wide[i]);
    }
    write_text("set/birds.csv", "filename,label\n1.jpg,\"=a, \"\"b\"\"\"\n");
    ck_assert_str_eq(describe("set/birds.csv"), "birds/=a, \"b\": 1.jpg=1\n");
    write_text("set/signs.txt", "filename\tlabel\n1.jpg\t/\n2 b.jpg\t./x\n");
    ck_assert_str_eq(describe("set/signs.txt"), "signs/./x: 2 b.jpg=2\nsigns//: 1.jpg=1\n");
}
END_TEST

START_TEST(a_bad_list_is_refused_with_its_line) {
    write_images();
    const char *const cases[][2] = {
        {"", "set/train.csv: it has no columns headed \"filename\" and \"label\""},
        {"a,b,c\n1.jpg,x,y\n", "it has no columns headed"},
        {"PK\3\4", "save it as CSV"},
        {"filename,label\n\n", "it lists no images"},
        {"filename,label\r\n\r\n1.jpg,\r\n", "line 3 has \"1.jpg\", but no label"},
        {"filename,label\n1.jpg,\"a\nb\"\n,b\n", "line 4 has \"b\", but no file name"},
        {"1.jpg,Crow.\n2 b.jpg,crow\n", "line 1 has the label \"Crow.\" and line 2 \"crow\""},
        {"filename,label\n1.jpg,crow, hooded\n", "line 2 has more cells"},
        {"filename,label\n1.jpg,\"a\n2 b.jpg,a\n", "line 2 has a quote that is never closed"}};
    for (int i = 0; i < COUNT(cases); i++) {
        write_text("set/train.csv", cases[i][0]);
        EXPECT_ERROR(load("set", 0), FORMAT, cases[i][1]);
    }
    write_bytes("set/train.csv", "1.jpg,a\0b", 9);
    EXPECT_ERROR(load("set", 0), FORMAT, "it has a NUL character");
    write_text("set/train.csv", "filename,label\n1.jpg,a\n4.jpg,a\n");
    EXPECT_ERROR(load("set", 0), IO, "set/train.csv: line 3 names \"4.jpg\", which is not");
    write_text("set/train.csv", "filename,label\n1.jpg,a\n1.jpg,a\n");
    EXPECT_ERROR(load("set", 0), ARGUMENT, "set/train/a/1.jpg is given twice");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, lists_give_classes_and_splits_in_a_folder_or_an_archive);
    tcase_add_test(tests, a_list_reads_the_same_however_it_was_saved);
    tcase_add_test(tests, a_bad_list_is_refused_with_its_line);
}
