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
    EXPECT_TEXT(out, "\n0.png,Greek/a,");
    EXPECT_TEXT(out, "\n1.png,Latin/a,");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_model_is_never_tested_on_a_class_that_it_has_trained_on);
    tcase_add_test(tests, a_class_has_the_documented_fingerprint);
    ADD_ROWS(tests, a_label_loses_only_the_folders_that_all_have);
    tcase_add_test(tests, a_given_split_is_used_and_else_the_published_share);
    ADD_ROWS(tests, a_saved_model_gives_the_result_of_its_run);
    tcase_add_test(tests, it_predicts_the_class_of_each_query_and_names_stay_text);
}
