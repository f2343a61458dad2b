/* loft-maml on a user's images: given splits, saved models and predictions. */
#include "loft/data.h"
#include "programs/inputs.h"
#include "programs/run.h"
#include "support/pictures.h"

#define IMAGES "loft-maml --preset omniglot-5w1s --ways 2 --tasks 1 --test-tasks 2 --test-steps 1"

static void expect_classes(const char *data, int to_train, int to_test) {
    char command[256], line[64];
    snprintf(command, sizeof command, IMAGES " --iterations 0 --test-steps 0 %s 2>&1", data);
    snprintf(line, sizeof line, "%d classes to train on, %d to test on", to_train, to_test);
    EXPECT_TEXT(run_ok(command), line);
}

START_TEST(a_given_split_is_used_and_else_the_published_share) {
    enter_scratch_folder();
    write_classes();
    expect_classes("--data set", 24 * 1200 / 1623, 24 - 24 * 1200 / 1623);
    run_ok(
        "cd set && mkdir train val && mv 1? train && mv 2? val && mv ? .. && tar czf ../a.tgz .");
    expect_classes("--data set/train", 7, 3);
    expect_classes("--data a.tgz", 10, 4);
    run_ok("mkdir set/test && mv 1 2 3 set/test");
    expect_classes("--data set", 10, 3);
    expect_classes("--data set --test-data set/val", 10, 4);
    expect_classes("--data set/val --data set/test", 4, 3);
    expect_classes("--data set/test", 0, 3);
    run_ok("mkdir eval && mv 4 5 eval");
    expect_classes("--data set/train --data eval", 10, 2);
    expect_refusal("rm set/test/2/0.png; " IMAGES " --data set", "\"set/test/2\" has 1 image");
}
END_TEST

/* The run trains on 17 of the 24 classes. */
START_TEST(a_model_is_never_tested_on_a_class_that_it_has_trained_on) {
    enter_scratch_folder();
    write_classes();
#define LOADED "--load a/model.safetensors"
    run_ok(IMAGES " --data set --iterations 1 --out a && mv set moved && for c in moved/*; do mv "
                  "$c/0.png $c/9.png; done");
    expect_classes(LOADED " --data moved --seed 3", 17, 7);
    const outcome *all = run("loft-maml --test-tasks 2 " LOADED " --test-data moved");
    ck_assert_int_eq(all->status, 0);
    EXPECT_TEXT(all->err, "trains on them: 17 classes");
    run_ok("cd moved && for i in 1 2 3 4; do mkdir new$i && cp 0/9.png $i/1.png new$i; done");
    expect_classes(LOADED " --data moved", 20, 8);
    expect_refusal(IMAGES " --data moved --test-data moved", "and 0 unseen ones to test on");
}
END_TEST

/* Stored models have these numbers, so the formula of docs/programs.md must stay. */
START_TEST(a_class_has_the_documented_fingerprint) {
    enter_scratch_folder();
    write_classes();
    const char *files[] = {"two/a/0.png", "two/a/1.png", "two/b/0.png", "two/b/1.png"};
    for (int i = 0; i < COUNT(files); i++)
        write_png(files[i], PNG_FORMAT_GRAY, 1, 1, &(uint8_t){i == 3 ? 255 : 0});
    run_ok(IMAGES " --data two --test-data set --iterations 1 --out a");
    char text[64];
    loft_safetensors_metadata("a/model.safetensors", "trained-classes", text, sizeof text);
    ck_assert_str_eq(text, "14b37968631d64487e3078e2a77641ec");
}
END_TEST

static const struct {
    const char *name, *flags, *refusal_as_maml_plus_plus;
    bool learns_rates;
} saved_models[] = {{"fomaml", "--bn running --seed 7 --test-steps 0", "has no \"lr.0.weight\""},
                    {"meta-sgd", "--bn support --inner-lr 0.123456789",
                     "has another shape of \"lr.0.weight\"", true}};

ROW_TEST(a_saved_model_gives_the_result_of_its_run, saved_models) {
    enter_scratch_folder();
    write_classes();
    run_ok(formatted(IMAGES " --algorithm %s %s --data set --iterations 1 --out a >first",
                     row->name, row->flags));
    run_ok("loft-maml --data set --load a/model.safetensors --test-tasks 2 --out b >again");
    expect_same_files("first", "again");
    expect_same_files("a/model.safetensors", "b/model.safetensors");
    expect_refusal("loft-maml --load a/checkpoint.safetensors", "is a checkpoint, for --resume");
    expect_refusal("loft-maml --load a/model.safetensors --data set --algorithm maml++",
                   row->refusal_as_maml_plus_plus);
    if (row->learns_rates)
        expect_refusal("loft-maml --load a/model.safetensors --data set --inner-lr 0",
                       "has learned its rates");
}
END_TEST

/* Each query is a second image of a support class. The model has two ways. */
START_TEST(it_predicts_the_class_of_each_query_and_names_stay_text) {
    enter_scratch_folder();
    write_classes();
    run_ok(IMAGES " --algorithm meta-sgd --data set --iterations 0 --out a && mkdir s q && "
                  "i=0 && for name in '=1+1' 'a \"b\", c' 'größe\\'; do mkdir \"s/$name\" && "
                  "mv set/$i/0.png \"s/$name\" && mv set/$i/1.png q/$i.png; i=$((i+1)); done");
#define PREDICT "loft-maml --load a/model.safetensors --test-steps 4"
    const char *out = run_ok(PREDICT " --support s --query q/ --memory && " PREDICT
                                     " --support s --query q --json");
    const char *parts[] = {"query,class,probability\nq/0.png,'=1+1,0.",
                           "\nq/1.png,\"a \"\"b\"\", c\",0.",
                           "\nq/2.png,größe\\,0.",
                           "\n{\"predictions\": [{\"query\": \"q/0.png\", \"class\": \"=1+1\", ",
                           "\"class\": \"a \\\"b\\\", c\", ",
                           "\"class\": \"größe\\\\\", \"probability\": 0."};
    ck_assert(!strstr(out + 1, "query,class") && !strstr(out, "parameters"));
    for (int i = 0; i < COUNT(parts); i++)
        EXPECT_TEXT(out, parts[i]);
    double among_others = number_after(out, "größe\\,");
    ck_assert_double_gt(among_others, 1.0 / 3);
    ck_assert_double_eq_tol(
        number_after(run_ok(PREDICT " --support s --query q/2.png"), "größe\\,"), among_others,
        2e-4);
    expect_refusal(PREDICT " --support q --query q", "q has one class");
    expect_refusal(PREDICT " --support s --query q --shots 5", "leave out --ways, --shots");
    expect_refusal("cp -r s stray; cp q/0.png stray; " PREDICT " --support stray --query q",
                   "stray/0.png is beside folders");
    expect_refusal("mkdir deep; mv stray deep; " PREDICT " --support s --support deep --query q",
                   "stray/0.png is beside folders");
    expect_refusal(PREDICT " --support s", "all of --load, --support and --query");
    expect_refusal("echo >q/3.png; " PREDICT " --support s --query q", "q/3.png");
    expect_refusal("loft-maml --load q/0.png --support s --query q", "q/0.png: it is not");
}
END_TEST

static const struct {
    const char *name; /* what follows --support */
} supports[] = {{"s"}, {"s/train"}, {"s/train/Greek --support s/train/Latin"}};

ROW_TEST(a_label_loses_only_the_folders_that_all_have, supports) {
    enter_scratch_folder();
    write_classes();
    run_ok(IMAGES " --data set --iterations 0 --out a && mkdir -p s/train/Greek s/train/Latin && "
                  "cp -r set/0 s/train/Greek/a && cp -r set/1 s/train/Latin/a");

    char command[256];
    snprintf(command, sizeof command,
             PREDICT " --support %s --query set/0/0.png --query set/1/1.png", row->name);
    const char *out = run_ok(command);
    EXPECT_TEXT(out, "\nset/0/0.png,Greek/a,");
    EXPECT_TEXT(out, "\nset/1/1.png,Latin/a,");
}
END_TEST

#define PHOTOS                                                                                     \
    "loft-maml --data set --size 16 --tasks 1 --inner-steps 1 --test-steps 1 --test-tasks 2"

START_TEST(photos_need_no_preset_and_their_model_keeps_its_flags) {
    enter_scratch_folder();
    write_classes();
    run_ok("mkdir more && mv set/9 set/1? set/2? more");
    const outcome *first = run(PHOTOS " --iterations 1");
    ck_assert_msg(first->status == 0, "%s", first->err);
    EXPECT_TEXT(first->err,
                "set: read 18 images in 9 classes: 9 in no split\n5 classes to train on, 4");
    EXPECT_TEXT(first->err, "--model conv4 --size 16 --channels 3 --ways 4 --shots 1 --queries 1");
    EXPECT_TEXT(first->err, "nothing will be saved");
    run_ok(PHOTOS " --model conv4-strided --channels 1 --iterations 10 --out a >first");
    run_ok("loft-maml --load a/model.safetensors --data set --test-tasks 2 >again");
    expect_same_files("first", "again");
    EXPECT_TEXT(run_ok("cat a/validation.csv"), "iteration,accuracy\n10,");
    EXPECT_TEXT(run_ok("cat a/curve.svg"), ">validation, on the test classes<");
    run_ok("cp a/validation.csv before && " PHOTOS
           " --model conv4-strided --channels 1 --iterations 10 --out a --resume");
    expect_same_files("before", "a/validation.csv");
    expect_refusal(PHOTOS " --size 8", "--model conv4 needs a --size of at least 16");
}
END_TEST

START_TEST(all_small_classes_and_bad_images_are_named_at_once) {
    enter_scratch_folder();
    write_classes();
    run_ok("rm set/3/0.png set/17/0.png && : >set/5/a.jpg && : >set/9/b.jpg");
    for (int skips = 0; skips < 2; skips++) {
        const outcome *result =
            run(formatted(PHOTOS " --iterations 1 %s", skips ? "--skip-bad" : ""));
        ck_assert_int_eq(result->status, !skips);
        const char *parts[] = {"set/5/a.jpg: it is empty", "set/9/b.jpg: it is empty",
                               "\"set/17\" has 1 image, \"set/3\" has 1 image",
                               skips ? "17 classes to train on, 5 to test on" : "--skip-bad"};
        for (int i = 0; i < COUNT(parts); i++)
            EXPECT_TEXT(result->err, parts[i]);
    }
}
END_TEST

START_TEST(a_test_class_with_a_training_name_gets_a_warning) {
    enter_scratch_folder();
    write_classes();
    run_ok("mkdir -p s/train s/test && mv set/0 set/1 s/train && mv set/2 s/test/0 && mv set/3 "
           "s/test");
    EXPECT_TEXT(run(IMAGES " --data s --iterations 0")->err, "same class names");
}
END_TEST

START_TEST(each_printed_query_is_a_path_that_opens) {
    enter_scratch_folder();
    write_classes();
    const char *files[] = {"=x/img/1.png", "y/img/1.png", "y/img/a\nb.png", "y/img/\xE9.png",
                           "k/test/q.png"};
    for (int i = 0; i < COUNT(files); i++)
        write_png(files[i], PNG_FORMAT_GRAY, 1, 1, "a");
    run_ok(IMAGES " --data set --iterations 0 --out a && printf 'filename\\nq.png\\n' >k/test.csv");
    const char *out =
        run_ok(PREDICT " --support set/0 --support set/1 --query =x/img --query y/img "
                       "--query k/test.csv");
    const char *rows[] = {"\n./=x/img/1.png,", "\ny/img/1.png,", "\n\"y/img/a\nb.png\",",
                          "\ny/img/\xE9.png,", "\nk/test/q.png,"};
    for (int i = 0; i < COUNT(rows); i++)
        EXPECT_TEXT(out, rows[i]);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, photos_need_no_preset_and_their_model_keeps_its_flags);
    tcase_add_test(tests, all_small_classes_and_bad_images_are_named_at_once);
    tcase_add_test(tests, a_test_class_with_a_training_name_gets_a_warning);
    tcase_add_test(tests, each_printed_query_is_a_path_that_opens);
    tcase_add_test(tests, a_model_is_never_tested_on_a_class_that_it_has_trained_on);
    tcase_add_test(tests, a_class_has_the_documented_fingerprint);
    ADD_ROWS(tests, a_label_loses_only_the_folders_that_all_have);
    tcase_add_test(tests, a_given_split_is_used_and_else_the_published_share);
    ADD_ROWS(tests, a_saved_model_gives_the_result_of_its_run);
    tcase_add_test(tests, it_predicts_the_class_of_each_query_and_names_stay_text);
}
