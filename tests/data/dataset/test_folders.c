/* Folders and archives of classes, and loading them on several threads. */
#include "data/writers.h"

#include <archive.h>
#include <archive_entry.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const archives[] = {"set.zip", "set.tar.gz", "set.tar"};

START_TEST(a_folder_and_its_archives_read_the_same) {
    enter_scratch_folder();
    const char *names[] = {"set/e\xCC\x81t\xC3\xA9/1.png", /* the first accent is apart */
                           "set/a/2.PNG",
                           "set/a/b c/1.jpeg",
                           "./set/a/1.png",
                           "set/a/3",
                           "set/f/1.txt",
                           "set/a/._1.png",
                           "set/.cache/1.png",
                           "set/a/1.png~",
                           "set/a/1.png.bak",
                           "set/__MACOSX/a/1.png",
                           "set/a/@eaDir/1.png",
                           "set/a/.DS_Store",
                           "set/a/Thumbs.db",
                           "set/README",
                           "set/a/notes.csv"};
    for (int i = 0; i < COUNT(names); i++) {
        if (i < 12)
            write_dot(names[i], 10 * i);
        else
            write_text(names[i], "this is no picture");
    }
    const char *want = "set/a: 1.png=30 2.PNG=10 3=40\nset/a/b c: 1.jpeg=20\nset/f: 1.txt=50\n"
                       "set/\xC3\xA9t\xC3\xA9: 1.png=0\n";
    ck_assert_str_eq(describe("set//"), want);
    ck_assert_str_eq(describe("set/a/.."), want);
    for (int i = 0; i < COUNT(archives); i++) {
        write_archive(archives[i], names, COUNT(names), "");
        ck_assert_str_eq(describe(archives[i]), want);
    }
    write_archive("set.zip", names, COUNT(names), "zip64,compression=store");
    ck_assert_str_eq(describe("set.zip"), want);
    EXPECT_ERROR(loft_dataset_load((const char *[]){"set", "set.zip"}, 2, NULL), ARGUMENT,
                 "set/a/1.png is given twice");
}
END_TEST

START_TEST(names_from_windows_become_utf8) {
    enter_scratch_folder();
    write_dot("set/\xC3\xA9/1.png", 1);
    write_archive("set.zip", (const char *[]){"set/\xC3\xA9/1.png"}, 1, "hdrcharset=CP437");
    ck_assert_str_eq(describe("set.zip"), "set/\xC3\xA9: 1.png=1\n");
    write_dot("old/\xE9/1.png", 1);
    ck_assert_str_eq(describe("old"), "old/\xC3\xA9: 1.png=1\n");
}
END_TEST

START_TEST(the_nearest_folder_above_a_class_gives_its_split) {
    enter_scratch_folder();
    const char *names[] = {"test/Train/a/1.png", "test/Train/b/test/1.png", "test/a/1.png",
                           "test/validation/a/1.png", "vehicles/train/1.png"};
    for (int i = 0; i < COUNT(names); i++)
        write_dot(names[i], i);
    write_archive("all.tgz", names, COUNT(names), "");
    ck_assert_str_eq(describe("all.tgz"), "all/test/Train/a (train): 1.png=0\n"
                                          "all/test/Train/b/test (train): 1.png=1\n"
                                          "all/test/a (test): 1.png=2\n"
                                          "all/test/validation/a (val): 1.png=3\n"
                                          "all/vehicles/train: 1.png=4\n");
    ck_assert_str_eq(describe("test/validation"), "validation/a (val): 1.png=3\n");
}
END_TEST

START_TEST(images_need_no_class_folder_and_archives_can_share_one) {
    enter_scratch_folder();
    write_dot("query/b.png", 1);
    write_dot("query/a.png", 2);
    write_dot("c.png", 3);
    ck_assert_str_eq(describe("query"), "query: a.png=2 b.png=1\n");
    ck_assert_str_eq(describe("query/b.png"), ": b.png=1\n");
    mkdir("packed", 0700);
    write_archive("packed/1.zip", (const char *[]){"c.png"}, 1, "");
    write_archive("packed/2.tar.gz", (const char *[]){"query/a.png"}, 1, "");
    ck_assert_str_eq(describe("packed"), "1: c.png=3\nquery: a.png=2\n");
    write_dot("packed/query/a.png", 4); /* unpacked beside them */
    ck_assert_str_eq(describe("packed"), "packed/query: a.png=4\n");
}
END_TEST

START_TEST(an_archive_is_named_as_its_unpacked_folder_would_be) {
    enter_scratch_folder();
    const char *names[] = {"a/1.png", "b/1.png"};
    write_dot(names[0], 1);
    write_dot(names[1], 2);
    mkdir("both", 0700);
    write_archive("both/greek.zip", names, 2, "");
    write_archive("both/Test.tar.gz", names, 2, "");
    ck_assert_str_eq(describe("both"), "Test/a (test): 1.png=1\nTest/b (test): 1.png=2\n"
                                       "greek/a: 1.png=1\ngreek/b: 1.png=2\n");
    write_dot("images/a/1.png", 3);
    write_dot("val/a/1.png", 4);
    write_archive("val.zip", (const char *[]){"images/a/1.png"}, 1, "");
    ck_assert_str_eq(describe("val.zip"), "val/images/a (val): 1.png=3\n");
    write_archive("val.zip", (const char *[]){"val/a/1.png"}, 1, "");
    ck_assert_str_eq(describe("val.zip"), "val/a (val): 1.png=4\n");
}
END_TEST

START_TEST(links_are_followed_or_refused) {
    enter_scratch_folder();
    write_dot("set/a/1.png", 7);
    ck_assert(link("set/a/1.png", "set/a/0.png") == 0 && symlink("a", "set/b") == 0 &&
              symlink("..", "set/a/loop") == 0);
    ck_assert_str_eq(describe("set"), "set/a: 0.png=7 1.png=7\nset/b: 0.png=7 1.png=7\n");
    const char *names[] = {"set/a/1.png", "set/a/0.png", "set/b"};
    write_archive("set.tar", names, 2, "");
    ck_assert_str_eq(describe("set.tar"), "set/a: 0.png=7 1.png=7\n");
    write_archive("set.tar", names, 3, "");
    EXPECT_ERROR(load("set.tar", 0), FORMAT, "set.tar: set/b is a symbolic link");
    ck_assert_int_eq(symlink("absent", "set/a/2.png"), 0);
    EXPECT_ERROR(load("set/a/", 0), IO, "2.png: No such file");
}
END_TEST

START_TEST(a_bad_path_or_archive_is_named) {
    enter_scratch_folder();
    size_t size;
    uint8_t noise[64 * 64];
    for (int i = 0; i < COUNT(noise); i++)
        noise[i] = (uint8_t)loft_key_below(loft_key_from((uint64_t)i), 256);
    write_png("set/a.png", PNG_FORMAT_GRAY, 64, 64, noise);
    for (int i = 0; i < COUNT(archives); i++) {
        write_archive(archives[i], (const char *[]){"set/a.png"}, 1, "");
        const unsigned char *bytes = read_bytes(archives[i], &size);
        for (size_t kept = 0; kept < sizeof noise; kept += 97) {
            write_bytes("cut", bytes, kept);
            EXPECT_ERROR(load("cut", 0), FORMAT, "cut: ");
        }
    }
    const unsigned char *tar = read_bytes("set.tar", &size);
    size_t end = (size_t)((const unsigned char *)memmem(tar, size, "IEND", 4) - tar) + 8;
    write_bytes("set.tar", tar, (end + 511) / 512 * 512); /* a whole entry, and no more */
    EXPECT_ERROR(load("set.tar", 0), FORMAT,
                 "set.tar: the archive cannot be read: it is damaged or cut");
    write_text("set/b.png", "<html>");
    write_archive("set.zip", (const char *[]){"set/a.png", "set/b.png"}, 2, "");
    EXPECT_ERROR(load("set.zip", 0), FORMAT, "set.zip: set/b.png: it is not a PNG or a JPEG");
    write_text("text/readme.md", "Pictures of birds");
    EXPECT_ERROR(load("text", 0), FORMAT, "text: it has no PNG or JPEG");
    EXPECT_ERROR(load("text/readme.md", 0), FORMAT,
                 "it is not a folder, a CSV list or a whole zip");
    EXPECT_ERROR(load("absent", 0), IO, "absent: No such file");
    ck_assert_int_eq(mkfifo("pipe", 0600), 0);
    EXPECT_ERROR(load("pipe", 0), IO, "pipe: it is not a folder or a file");
}
END_TEST

/* A tar archive that ends after the header of one file. */
static void write_promise(const char *path, int64_t size) {
    static char bytes[1024];
    struct archive *tar = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    archive_write_set_format_ustar(tar);
    archive_write_set_bytes_per_block(tar, 0);
    archive_write_open_memory(tar, bytes, sizeof bytes, NULL);
    archive_entry_set_pathname(entry, "a.png");
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, size);
    ck_assert_int_eq(archive_write_header(tar, entry), ARCHIVE_OK);
    write_bytes(path, bytes, sizeof bytes);
    archive_entry_free(entry);
    archive_write_free(tar);
}

START_TEST(limits_are_met_before_anything_is_read) {
    enter_scratch_folder();
    write_promise("bomb.tar", INT64_C(1) << 32);
    EXPECT_ERROR(load("bomb.tar", 0), FORMAT, "bomb.tar: it expands to over the limit");
    write_dot("large/a.png", 0);
    ck_assert_int_eq(truncate("large/a.png", 1 << 29), 0);
    EXPECT_ERROR(load("large", 0), FORMAT, "large/a.png: it is over the limit of 256 MiB");
    char deep[256], *end = deep;
    for (int i = 0; i < 65; i++)
        end = stpcpy(end, "d/");
    stpcpy(end, "1.png");
    write_dot(deep, 5);
    write_archive("deep.zip", (const char *[]){deep}, 1, "");
    EXPECT_ERROR(load("d", 0), FORMAT, "over the limit of 64 folders");
    EXPECT_ERROR(load("deep.zip", 0), FORMAT, "over the limit of 64 folders");
    EXPECT_TEXT(describe("d/d"), "d/d: 1.png=5");
}
END_TEST

enum {
    MANY = 200
};

static char many[MANY][24];

static void write_many(void) {
    const char *names[MANY];
    for (int i = 0; i < MANY; i++) {
        snprintf(many[i], sizeof many[i], "set/%03d.png", i);
        write_dot(many[i], i);
        names[i * 77 % MANY] = many[i];
    }
    write_archive("set.tar.gz", names, MANY, "");
}

typedef struct watcher {
    pthread_t thread;
    int64_t last, stop_at;
} watcher;

static void watch(int64_t done, int64_t total, void *user) {
    watcher *w = user;
    ck_assert(pthread_equal(pthread_self(), w->thread) && total == MANY);
    ck_assert(w->last < 0 ? done == 0 : done > w->last);
    w->last = done;
    if (done >= w->stop_at)
        loft_fail(LOFT_ERROR_IO, "watch", "interrupted");
}

START_TEST(threads_change_nothing_and_progress_reaches_the_total) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    write_many();
    for (int i = 0; i < 6; i++) {
        loft_set_threads(1 + i / 2 * 3);
        const char *path = i % 2 ? "set.tar.gz" : "set";
        watcher w = {pthread_self(), -1, INT64_MAX};
        const loft_image_options options = {sizeof options, .channels = 1, .progress = watch,
                                            .user = &w};
        loft_dataset *set = loft_dataset_load(&path, 1, &options);
        EXPECT_CLOSE(loft_flatten(bytes_of(set, 0), 0), loft_arange(MANY), 1e-6);
        ck_assert_int_eq(w.last, MANY);
        loft_dataset_free(set);
        w = (watcher){pthread_self(), -1, 20};
        EXPECT_ERROR(ck_assert(!loft_dataset_load(&path, 1, &options)), IO, "interrupted");
    }
}
END_TEST

static loft_tensor draw(loft_task *task, void *user) {
    (void)user;
    return loft_normal(loft_task_key(task), LOFT_F64, LOFT_SCALAR, 0, 1);
}

/* A batch without a key takes the next of its thread's. The child loads first, and the parent not.
 */
START_TEST(loading_moves_no_random_stream) {
    enter_scratch_folder();
    write_many();
    pid_t child = fork();
    if (child == 0)
        loft_dataset_free(load("set", 0));
    LOFT_SCOPE(scope);
    loft_tensor drawn = loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = draw, .count = 1));
    if (child == 0)
        _exit(loft_npy_save("drawn.npy", drawn));
    waitpid(child, NULL, 0);
    EXPECT_CLOSE(loft_npy_load("drawn.npy"), drawn, 0);
}
END_TEST

static void count_error(const loft_error *error, void *count) {
    (void)error;
    ++*(int *)count;
}

START_TEST(of_many_bad_images_the_first_is_reported_once) {
    enter_scratch_folder();
    write_many();
    for (int i = 100; i < MANY; i++)
        write_text(many[i], "");
    static int errors;
    loft_set_error_handler(count_error, &errors);
    loft_set_threads(7);
    EXPECT_ERROR(load("set", 0), FORMAT, "set/100.png: it is empty");
    ck_assert_int_eq(errors, 1);
}
END_TEST

START_TEST(omniglot_loads_from_its_archive) {
    loft_dataset *set = load(SHARED_DATA "/omniglot/images_evaluation.zip", 4);
    ck_assert_int_eq(loft_dataset_classes(set), 659);
    ck_assert_str_eq(loft_dataset_name(set, 0), "images_evaluation/Angelic/character01");
    ck_assert_int_eq(loft_dataset_count(set, 658), 20);
    loft_dataset_free(set);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_folder_and_its_archives_read_the_same);
    tcase_add_test(tests, names_from_windows_become_utf8);
    tcase_add_test(tests, the_nearest_folder_above_a_class_gives_its_split);
    tcase_add_test(tests, images_need_no_class_folder_and_archives_can_share_one);
    tcase_add_test(tests, an_archive_is_named_as_its_unpacked_folder_would_be);
    tcase_add_test(tests, links_are_followed_or_refused);
    tcase_add_test(tests, a_bad_path_or_archive_is_named);
    tcase_add_test(tests, limits_are_met_before_anything_is_read);
    tcase_add_test(tests, threads_change_nothing_and_progress_reaches_the_total);
    tcase_add_test(tests, loading_moves_no_random_stream);
    tcase_add_test(tests, of_many_bad_images_the_first_is_reported_once);
    if (file_exists(SHARED_DATA))
        tcase_add_test(tests, omniglot_loads_from_its_archive);
}
