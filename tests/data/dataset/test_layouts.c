/* The field's layouts and users' slips, and what the loader reports of them. */
#include "data/writers.h"

#include <unistd.h>
#include <zlib.h>

static char notes[8192];

static void take_note(loft_note kind, const char *text, void *user) {
    static const char *const kinds[] = {"summary", "doubt", "bad"};
    (void)user;
    size_t length = strlen(notes);
    snprintf(notes + length, sizeof notes - length, "%s: %s\n", kinds[kind], text);
}

/* Each class as "split:label*count", or null on failure. */
static const char *classes_of(const char *path, loft_image_options options) {
    static const char *const splits[] = {"", "train:", "val:", "test:"};
    options.size = sizeof options;
    options.note = take_note;
    *notes = '\0';
    loft_dataset *set = loft_dataset_load(&path, 1, &options);
    if (!set)
        return NULL;
    FILE *text = tmpfile();
    for (int64_t c = 0; c < loft_dataset_classes(set); c++)
        fprintf(text, "%s%s%s*%d", c ? " " : "", splits[loft_dataset_split(set, c)],
                loft_dataset_label(set, c), (int)loft_dataset_count(set, c));
    loft_dataset_free(set);
    return text_of(text);
}

static char names[32][64];

/* Writes images under set/, from names with spaces between them, and returns their number. */
static int write_images(const char *list) {
    int count = 0;
    for (; *list; count++) {
        size_t length = strcspn(list, " ");
        snprintf(names[count], sizeof names[count], "set/%.*s", (int)length, list);
        write_dot(names[count], count);
        list += length + (list[length] == ' ');
    }
    return count;
}

#define FLAT "0.png 1.png 2.png"
#define FOLDERS "a/0.png b/1.png c/2.png"

static const struct {
    const char *name, *images, *texts[3][2], *classes, *note;
} layouts[] = {
    {"meta-train", "meta-train/a/0.png meta-val/b/0.png meta_test/c/0.png",
     .classes = "train:a*1 val:b*1 test:c*1", "read 3 images in 3 classes: 1 train, 1 val, 1 test"},
    {"base and novel", "base/a/0.png novel/b/0.png val/c/0.png",
     .classes = "train:a*1 test:b*1 val:c*1"},
    {"novel alone", "novel/a/0.png poem/b/0.png", .classes = "novel/a*1 poem/b*1"},
    {"a word that starts as a split does", "train_station/a/0.png test_tube/b/0.png",
     .classes = "test_tube/b*1 train_station/a*1"},
    {"train_train", "train_train/a/0.png train_val/a/1.png train_test/a/2.png test/b/0.png",
     .classes = "test:b*1 train:a*1", "held-out images of train_train's classes (2)"},
    {"lists of classes",
     "data/a/0.png data/a/1.png data/b/0.png data/c/0.png data/d/0.png data/e/0.png",
     {{"splits/x/train.txt", "a\nb\n"}, {"splits/x/test.txt", "c\r\nd\r\n"}},
     "test:c*1 test:d*1 train:a*2 train:b*1",
     "no list names (1): set/data/e/0.png"},
    {"lists of paths",
     "a/0.png a/1.png b/0.png b/1.png",
     {{"train.txt", "a/0.png\nb/0\n"}, {"val.txt", "a/1\nb/1\n"}},
     "train:a*1 train:b*1 val:a*1 val:b*1"},
    {"lists in their own folder",
     "images/0.png images/1.png",
     {{"split/train.csv", "filename,label\n0.png,a\n"}, {"split/test.csv", "1.png,b\n"}},
     "test:b*1 train:a*1"},
    {"folders beside a list",
     "train/a/0.png train/b/0.png images/1.png",
     {{"test.csv", "1.png,c\n"}},
     "test:c*1 train:a*1 train:b*1"},
    {"a split column",
     FOLDERS,
     {{"all.csv", "path,label,split\na/0.png,x,Train\nb/1.png,y,test\nc/2.png,z,fold 1\n"}},
     "train:x*1 test:y*1 z*1",
     "split is not train, val or test (1): 4"},
    {"metadata.csv",
     FLAT,
     {{"metadata.csv", "file_name,label\n0.png,a\n1.png,a\n2.png,b\n"}},
     "a*2 b*1",
     "metadata.csv: it lists 3 images"},
    {"train.tsv", FLAT, {{"train.tsv", "0.png\ta\n1.png\ta\n2.png\tb\n"}}, "train:a*2 train:b*1"},
    {"a list beside class folders",
     FOLDERS,
     {{"metadata.csv", "a/0.png,x\n"}},
     "a*1 b*1 c*1",
     "metadata.csv: the folders give the classes"},
    {"a table that is no list",
     FOLDERS,
     {{"sizes.csv", "w,h\n1,2\n"}},
     "a*1 b*1 c*1",
     "sizes.csv: it has no columns headed"},
    {"two lists of the same images",
     FLAT,
     {{"labels.csv", "0.png,a\n1.png,b\n2.png,b\n"}, {"old.csv", "0.png,c\n"}},
     "a*1 b*2",
     "old.csv: an earlier list names its images"},
    {"a test list without labels",
     "train/0.png train/1.png test/2.png",
     {{"train.csv", "0.png,a\n1.png,b\n"},
      {"test.csv", "filename\n2.png\n"},
      {"sample_submission.csv", "test/2.png,a\n"}},
     "train:a*1 train:b*1",
     "test.csv: it has no columns headed"},
    {"other files",
     FOLDERS,
     {{"a/notes.md", "x"}, {"b/more.zip", "x"}},
     "a*1 b*1 c*1",
     "archives (1): set/b/more.zip\ndoubt: "},
    {"hidden files", "a/0.png a/.1.png", .classes = "a*1",
     "hidden files and backups (1): set/a/.1.png"},
    {"joined lists",
     FLAT,
     {{"train.csv", "0.png,a\nlabel,filename\nb,1.png\nfile,class\n2.png,b"}},
     "train:a*1 train:b*2"},
    {"comments",
     FLAT,
     {{"train.csv", "label,filename\na,0.png\n# a,1.png\n#f00,2.png\n"}},
     "train:#f00*1 train:a*1",
     "titles or comments (1): 3"},
    {"a comment on a file",
     FLAT,
     {{"train.csv", "filename,label\n0.png,a\n# 1.png,\"a\n"}},
     "train:a*1"},
    {"Caffe's form",
     FLAT,
     {{"train.txt", "0.png a\n1.png  a\n2.png b c\n"}},
     "train:a*2 train:b c*1"},
    {"no extensions",
     FLAT,
     {{"train.csv", "image_id,label,width\n0,a,1\n1,b,1\n"}},
     "train:a*1 train:b*1"},
    {"numbers in two spellings",
     FLAT,
     {{"train.csv", "0.png,1\n1.png,1.0\n2.png,10\n"}},
     "train:1*1 train:1.0*1 train:10*1",
     "likely slip (1): \"1\" and \"1.0\""},
    {"missing labels",
     FLAT,
     {{"train.csv", "0.png,NA\n1.png,nan\n2.png,a\n"}},
     "train:NA*1 train:a*1 train:nan*1",
     "missing labels (2): \"NA\", \"nan\""},
    {"two labels",
     FLAT,
     {{"train.csv", "0.png,a\n0.png,b\n"}},
     "train:a*1 train:b*1",
     "0.png is in set/train/a and in set/train/b"},
};

ROW_TEST(a_layout_gets_its_classes_in_a_folder_or_an_archive, layouts) {
    enter_scratch_folder();
    int count = write_images(row->images);
    for (int i = 0; i < 3 && row->texts[i][0]; i++, count++) {
        snprintf(names[count], sizeof names[count], "set/%s", row->texts[i][0]);
        write_text(names[count], row->texts[i][1]);
    }
    const char *all[COUNT(names)];
    for (int i = 0; i < count; i++)
        all[i] = names[i];
    write_archive("set.zip", all, count, "");
    for (int i = 0; i < 2; i++) {
        const char *classes = classes_of(i ? "set.zip" : "set", (loft_image_options){0});
        EXPECT_OK();
        ck_assert_str_eq(classes, row->classes);
        EXPECT_TEXT(notes, row->note ? row->note : "summary: set");
    }
}
END_TEST

static const struct {
    const char *name, *list, *cause;
} bad_lists[] = {
    {"a first row without a label", "0.png,\n1.png,a\n", "line 1 has \"0.png\", but no label"},
    {"a stray quote", "0.png,\"a\n1.png,a\n2.png,\"a\n", "line 1 has a stray quote"},
    {"a quote at a line's end", "file,label\n0.png,\"a\n1.png,a\"\n", "line 2 has a stray quote"},
    {"Shift JIS", "0.png,a\r\n1.png,\x90l\r\n", "line 2 is not CP1252 text"},
    {"case", "0.png,a\n1.png,A\n", "--exact-labels"}};

ROW_TEST(a_slip_in_a_list_is_refused, bad_lists) {
    enter_scratch_folder();
    write_images(FLAT);
    write_text("set/train.csv", row->list);
    EXPECT_ERROR(classes_of("set", (loft_image_options){0}), FORMAT, row->cause);
}
END_TEST

START_TEST(options_settle_what_a_list_leaves_open) {
    enter_scratch_folder();
    write_images(FLAT);
    write_text("set/l.csv", "0.png,\x90l\n1.png,\x8Dl\n");
    ck_assert_str_eq(classes_of("set/l.csv", (loft_image_options){.encoding = "SHIFT_JIS"}),
                     "\xE4\xBA\xBA*1 \xE8\x80\x83*1");
    EXPECT_ERROR(classes_of("set/l.csv", (loft_image_options){.encoding = "x"}), ARGUMENT,
                 "no encoding \"x\"");
    write_text("set/l.csv", "0.png,a\n1.png,A\n");
    ck_assert_str_eq(classes_of("set/l.csv", (loft_image_options){.exact_labels = true}),
                     "A*1 a*1");
    write_text("set/l.csv", "filename\n0.png\n1.png\n");
    ck_assert_str_eq(classes_of("set/l.csv", (loft_image_options){.unlabelled = true}), "*2");
}
END_TEST

START_TEST(an_archive_beside_folders_gives_the_split_that_they_lack) {
    enter_scratch_folder();
    write_images("test/a/0.png");
    write_dot("b/0.png", 0);
    write_archive("set/train.zip", (const char *[]){"b/0.png"}, 1, "");
    write_archive("set/test.zip", (const char *[]){"b/0.png"}, 1, "");
    ck_assert_str_eq(classes_of("set", (loft_image_options){0}), "test:a*1 train:b*1");
    EXPECT_TEXT(notes, "passed over archives (1): set/test.zip");
    write_text("set/val.tar.xz", "\3757zXZ");
    EXPECT_ERROR(classes_of("set", (loft_image_options){0}), FORMAT, "val.tar.xz: it is not");
}
END_TEST

/* The archive is not compressed, so that only gzip's CRC can tell. */
START_TEST(a_flipped_bit_in_a_gzipped_archive_is_refused) {
    enter_scratch_folder();
    write_images("a/0.png b/0.png");
    write_archive("set.tar.gz", (const char *[]){names[0], names[1]}, 2, "compression-level=0");
    size_t size;
    const unsigned char *whole = read_bytes("set.tar.gz", &size);
    unsigned char *bytes = memcpy(malloc(size), whole, size);
    while (bytes[size - 1] == 0) /* the padding, and the high bytes of the length */
        size--;
    size += 2;
    for (size_t place = size - 1; place > 40; place -= place > size - 9 ? 1 : 19) {
        bytes[place] ^= 1;
        write_bytes("flipped.tar.gz", bytes, size);
        EXPECT_ERROR(load("flipped.tar.gz", 0), FORMAT, "flipped.tar.gz: ");
        bytes[place] ^= 1;
    }
    write_bytes("sound.tar.gz", bytes, size);
    free(bytes);
    ck_assert_str_eq(classes_of("sound.tar.gz", (loft_image_options){0}), "a*1 b*1");
}
END_TEST

static const struct {
    const char *name, *bytes, *kind;
} sound_files[] = {{"set.tar.xz", "\3757zXZ", "it is xz: unpack it"},
                   {"set.tar.bz2", "BZh91AY", "it is bzip2"},
                   {"set.pkl", "\x80\2}q", "convert-pickles.py"},
                   {"set.h5", "\x89HDF\r\n", "it is HDF5"},
                   {"index.json", "{\"weight_map\": {}}", "it is a shard index"}};

ROW_TEST(a_sound_file_of_another_kind_is_named, sound_files) {
    enter_scratch_folder();
    write_text(row->name, row->bytes);
    EXPECT_ERROR(load(row->name, 0), FORMAT, row->kind);
    EXPECT_ERROR(loft_npz_load(row->name), FORMAT, row->kind);
}
END_TEST

START_TEST(all_bad_images_are_named_or_skipped) {
    enter_scratch_folder();
    write_images("a/1.png b/1.png");
    write_text("set/a/0.jpg", "");
    write_text("set/b/download", "RIFF....WEBPVP8 ");
    write_text("set/c/1.tga", "x");
    ck_assert_int_eq(symlink("gone", "set/d"), 0);
    EXPECT_ERROR(classes_of("set", (loft_image_options){0}), FORMAT,
                 "set/a/0.jpg: it is empty; also bad: set/b/download, set/c/1.tga, set/d");
    ck_assert_str_eq(classes_of("set", (loft_image_options){.skip_bad = true}), "a*1 b*1");
    EXPECT_TEXT(notes, "bad: set/b/download: it is not a PNG or a JPEG, but WebP\n");
    EXPECT_TEXT(notes, "bad: set/d: No such file or directory: it is a broken link\n");
    LOFT_SCOPE(scope);
    loft_dataset *set =
        loft_dataset_load((const char *[]){"set"}, 1,
                          LOFT_OPTIONS(loft_image_options, .channels = 1, .skip_bad = true));
    EXPECT_VALUES(bytes_of(set, 1), 1e-6, 1);
    ck_assert_str_eq(loft_dataset_path(set, 1, 0), "set/b/1.png");
    loft_dataset_free(set);
    EXPECT_ERROR(classes_of("set/c", (loft_image_options){.skip_bad = true}), FORMAT, "1.tga");
}
END_TEST

/* Puts `extra` into a file after its first `place` bytes. */
static void insert(const char *path, size_t place, const void *extra, size_t length) {
    size_t size;
    const unsigned char *bytes = read_bytes(path, &size);
    unsigned char *longer = malloc(size + length);
    memcpy(mempcpy(mempcpy(longer, bytes, place), extra, length), bytes + place, size - place);
    write_bytes(path, longer, size + length);
    free(longer);
}

static void expect_upright(const char *path) {
    loft_dataset *set = load(path, 0);
    EXPECT_OK();
    ck_assert(loft_dataset_shape(set).at[1] == 3 && loft_dataset_shape(set).at[2] == 2);
    loft_dataset_free(set);
}

START_TEST(an_orientation_outside_exif_is_applied_and_the_last_chunk_can_be_missing) {
    enter_scratch_folder();
    static const char marker[] =
        "\xFF\xE1\0\067http://ns.adobe.com/xap/1.0/\0<a tiff:Orientation=\"6\">";
    write_jpeg("xmp.jpg", (jpeg_form){JCS_GRAYSCALE}, 2, 3, (const uint8_t *)"abcdef");
    insert("xmp.jpg", 2, marker, sizeof marker - 1);
    expect_upright("xmp.jpg");

    unsigned char chunk[] = "\0\0\0\0tEXtRaw profile type exif\0\nexif\n28\n"
                            "45786966000049492a00080000000100120103000100000006000000CRC";
    const unsigned length = sizeof chunk - 12;
    chunk[3] = (unsigned char)length;
    uint32_t crc = __builtin_bswap32((uint32_t)crc32(0, chunk + 4, length + 4));
    memcpy(chunk + 8 + length, &crc, sizeof crc);
    write_png("raw.png", PNG_FORMAT_GRAY, 2, 3, "abcdef");
    insert("raw.png", 33, chunk, sizeof chunk);
    expect_upright("raw.png");
    size_t size;
    read_bytes("raw.png", &size);
    ck_assert_int_eq(truncate("raw.png", (off_t)size - 12), 0);
    expect_upright("raw.png");
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_layout_gets_its_classes_in_a_folder_or_an_archive);
    ADD_ROWS(tests, a_slip_in_a_list_is_refused);
    tcase_add_test(tests, options_settle_what_a_list_leaves_open);
    tcase_add_test(tests, an_archive_beside_folders_gives_the_split_that_they_lack);
    tcase_add_test(tests, a_flipped_bit_in_a_gzipped_archive_is_refused);
    ADD_ROWS(tests, a_sound_file_of_another_kind_is_named);
    tcase_add_test(tests, all_bad_images_are_named_or_skipped);
    tcase_add_test(tests, an_orientation_outside_exif_is_applied_and_the_last_chunk_can_be_missing);
}
