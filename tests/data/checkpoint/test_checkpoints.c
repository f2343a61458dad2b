#include "loft/checkpoint.h"
#include "loft/data.h"
#include "support/files.h"

#include <dirent.h>
#include <signal.h>
#include <sys/resource.h>

/* It has every kind of part: dropout, running statistics, a schedule and a learned scale. */
typedef struct run {
    loft_module model;
    loft_params scale;
    loft_optim optim, scale_optim;
    loft_key key;
    int64_t iteration;
    loft_checkpoint *parts;
} run;

static void start(run *r, const char *rule, int64_t width) {
    *r = (run){LOFT_SEQUENTIAL(loft_nn_linear(3, width, NULL), loft_nn_batch_norm(width, NULL),
                               loft_nn_dropout(0.5), loft_nn_linear(width, 2, NULL)),
               table_of_one("scale", loft_parameter(loft_scalar(LOFT_F32, 1))),
               .key = loft_key_from(3), .parts = loft_checkpoint_new()};
    loft_module_init(r->model, loft_key_from(1));
    r->optim = loft_optim_new(rule, loft_module_params(r->model), 0.05);
    r->scale_optim = loft_adam(r->scale, 0.1);
    if (!strcmp(rule, "sgd"))
        loft_optim_set(r->optim, NULL, "momentum", 0.9);
    loft_optim_set_schedule(r->optim, LOFT_OPTIONS(loft_schedule, .warmup_steps = 10));
    loft_checkpoint_add_optim(r->parts, "scale optimizer", r->scale_optim);
    loft_checkpoint_add_params(r->parts, "rates", r->scale);
    loft_checkpoint_add_key(r->parts, "key", &r->key);
    loft_checkpoint_add_values(r->parts, "iteration", LOFT_I64, &r->iteration, 1);
    loft_checkpoint_add_optim(r->parts, "optimizer", r->optim);
    loft_checkpoint_add_module(r->parts, "model", r->model);
}

static void train_until(run *r, int64_t end) {
    for (; r->iteration < end; r->iteration++) {
        LOFT_SCOPE(step);
        r->key = loft_key_fold(r->key, 0);
        loft_tensor x = loft_normal(r->key, LOFT_F32, LOFT_DIMS(8, 3), 0, 1);
        loft_tensor y = loft_mul(loft_params_at(r->scale, 0), loft_forward(r->model, x));
        loft_backward(loft_mse(y, loft_slice(x, 1, 0, 2, 1)));
        loft_optim_step(r->optim);
        loft_optim_step(r->scale_optim);
    }
}

static void expect_same(const run *x, const run *y) {
    EXPECT_TABLES(loft_module_params(x->model), loft_module_params(y->model), 0);
    EXPECT_CLOSE(loft_params_get(loft_module_state(x->model), "1.running_var"),
                 loft_params_get(loft_module_state(y->model), "1.running_var"), 0);
    EXPECT_TABLES(x->scale, y->scale, 0);
    ck_assert_int_eq(x->iteration, y->iteration);
}

static int count_files(void) {
    int count = 0;
    DIR *folder = opendir(".");
    for (const struct dirent *file; folder && (file = readdir(folder));)
        count += file->d_name[0] != '.';
    if (folder)
        closedir(folder);
    return count;
}

static const struct {
    const char *name;
    int64_t saved_at;
} rules[] = {{"sgd", 0},      {"adam", 3},    {"amsgrad", 3}, {"adamw", 3},
             {"adamax", 3},   {"nadam", 3},   {"radam", 3},   {"adagrad", 3},
             {"adadelta", 3}, {"rmsprop", 3}, {"asgd", 3},    {"rprop", 3}};

ROW_TEST(a_resumed_run_has_the_bits_of_one_left_alone, rules) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    run alone, resumed;
    start(&alone, row->name, 4);
    start(&resumed, row->name, 4);
    train_until(&alone, row->saved_at);
    loft_checkpoint_save(alone.parts, "saved");
    train_until(&alone, 8);
    train_until(&resumed, 1); /* all of which the load must undo */
    loft_checkpoint_load(resumed.parts, "saved");
    ck_assert_int_eq(resumed.iteration, row->saved_at);
    train_until(&resumed, 8);
    expect_same(&resumed, &alone);
    loft_checkpoint_free(alone.parts);
    loft_checkpoint_free(resumed.parts);
}
END_TEST

START_TEST(the_file_is_as_documented_also_with_an_error_pending) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    run r;
    start(&r, "adam", 4);
    train_until(&r, 2);
    loft_checkpoint_add_setting(r.parts, "--data", "größe \"1\"");
    write_bytes("saved.123-0.part", "left by a kill", 14);
    write_bytes("saved.notes.part", "the user's", 10);
    loft_fail(LOFT_ERROR_NONFINITE, "training", "it diverged");
    ck_assert_int_eq(loft_checkpoint_save(r.parts, "saved"), LOFT_OK);
    ck_assert_int_eq(loft_clear_error(), LOFT_ERROR_NONFINITE);
    ck_assert(count_files() == 2 && file_exists("saved.notes.part"));

    char text[32];
    loft_safetensors_metadata("saved", "loft.checkpoint", text, sizeof text);
    ck_assert_str_eq(text, "1");
    loft_safetensors_metadata("saved", "setting/--data", text, sizeof text);
    ck_assert_str_eq(text, "größe \"1\"");
    loft_params file = loft_safetensors_load("saved");
    const char *twos[] = {"iteration", "model", "optimizer", "optimizer/0.bias.step"};
    for (int i = 0; i < COUNT(twos); i++)
        ck_assert_double_eq(loft_item(loft_params_get(file, twos[i])), 2);
    EXPECT_CLOSE(loft_params_get(file, "model/3.weight"),
                 loft_params_get(loft_module_params(r.model), "3.weight"), 0);
    EXPECT_CLOSE(loft_params_get(file, "rates/scale"), loft_params_at(r.scale, 0), 0);
    ck_assert_int_eq(loft_numel(loft_params_get(file, "key")), 2);
    loft_checkpoint_free(r.parts);
}
END_TEST

static void save_edited(const char *path, loft_params edits, const char *version) {
    const char *metadata[] = {"loft.checkpoint", version, NULL};
    loft_safetensors_save(path, loft_params_merge(loft_safetensors_load("saved"), edits),
                          LOFT_OPTIONS(loft_save_options, .metadata = version ? metadata : NULL));
}

START_TEST(a_file_that_does_not_fit_is_named_and_changes_nothing) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    run saved, r, twin, wider, other_rule;
    start(&saved, "adam", 4);
    train_until(&saved, 3);
    loft_checkpoint_save(saved.parts, "saved");
    start(&r, "adam", 4);
    start(&twin, "adam", 4);
    train_until(&r, 1);

    size_t size;
    const unsigned char *bytes = read_bytes("saved", &size);
    for (size_t length = 0; length < size; length += length < size - 40 ? 97 : 1) {
        write_bytes("cut", bytes, length);
        EXPECT_ERROR(loft_checkpoint_load(r.parts, "cut"), FORMAT, "cut: it is ");
    }
    loft_tensor one = loft_scalar(LOFT_F32, 1), five = loft_full(LOFT_F32, LOFT_DIMS(5), 1);
    save_edited("x", table_of_one("more", one), "2");
    EXPECT_ERROR(loft_checkpoint_load(r.parts, "x"), FORMAT,
                 "x: it is a checkpoint of format 2, n");
    save_edited("x", table_of_one("more", one), NULL);
    EXPECT_ERROR(loft_checkpoint_load(r.parts, "x"), FORMAT, "is not a checkpoint");
    save_edited("x", table_of_one("model/9.bias", one), "1");
    EXPECT_ERROR(loft_checkpoint_load(r.parts, "x"), FORMAT, "no place for its \"model/9.bias\"");
    save_edited("x", table_of_one("model/3.bias", five), "1");
    EXPECT_ERROR(loft_checkpoint_load(r.parts, "x"), SHAPE, "\"model/3.bias\" has another shape");
    save_edited("x", table_of_one("key", loft_arange(3)), "1");
    EXPECT_ERROR(loft_checkpoint_load(r.parts, "x"), SHAPE, "\"key\" has another shape");
    save_edited("x", table_of_one("optimizer/3.bias.exp_avg", five), "1");
    EXPECT_ERROR(loft_checkpoint_load(r.parts, "x"), SHAPE, "its exp_avg is float32 [5]");
    save_edited("x", table_of_one("optimizer/3.bias.step", one), "1");
    EXPECT_ERROR(loft_checkpoint_load(r.parts, "x"), ARGUMENT, "\"3.bias.step\" is not an int64");
    save_edited("x", table_of_one("model", loft_scalar(LOFT_I64, -1)), "1");
    EXPECT_ERROR(loft_checkpoint_load(r.parts, "x"), FORMAT, "\"model\" is negative");
    save_edited("x", table_of_one("optimizer", loft_scalar(LOFT_I64, 0x1.8p62)), "1");
    EXPECT_ERROR(loft_checkpoint_load(r.parts, "x"), FORMAT, "or over 2^62");
    EXPECT_ERROR(loft_checkpoint_load(r.parts, "absent"), IO, "absent: No such file");
    loft_checkpoint_add_key(r.parts, "another key", &r.key);
    EXPECT_ERROR(loft_checkpoint_load(r.parts, "saved"), FORMAT, "it has no \"another key\"");
    train_until(&r, 3);
    train_until(&twin, 3);
    expect_same(&r, &twin);

    start(&wider, "adam", 5);
    EXPECT_ERROR(loft_checkpoint_load(wider.parts, "saved"), SHAPE, "0.weight");
    start(&other_rule, "sgd", 4);
    EXPECT_ERROR(loft_checkpoint_load(other_rule.parts, "saved"), ARGUMENT, "state of this sgd");
    run *all[] = {&saved, &r, &twin, &wider, &other_rule};
    for (int i = 0; i < COUNT(all); i++)
        loft_checkpoint_free(all[i]->parts);
}
END_TEST

START_TEST(every_setting_that_differs_is_named) {
    enter_scratch_folder();
    loft_checkpoint *before = loft_checkpoint_new(), *now = loft_checkpoint_new();
    const char *settings[][3] = {{"seed", "1", "2"}, {"ways", "5", "5"}, {"rate", "", "0.1"}};
    for (int i = 0; i < COUNT(settings); i++) {
        loft_checkpoint_add_setting(before, settings[i][0], settings[i][1]);
        loft_checkpoint_add_setting(now, settings[i][0], settings[i][2]);
    }
    loft_checkpoint_save(before, "saved");
    ck_assert_int_eq(loft_checkpoint_load(before, "saved"), LOFT_OK);
    EXPECT_ERROR(loft_checkpoint_load(now, "saved"), ARGUMENT,
                 "seed was 1 and is now 2; rate was not set and is now 0.1");
    EXPECT_ERROR(loft_checkpoint_add_setting(now, "seed", "3"), ARGUMENT, "\"seed\" already");
    EXPECT_ERROR(loft_checkpoint_add_setting(now, "a/b", "3"), ARGUMENT, "without \"/\"");
    EXPECT_ERROR(loft_checkpoint_add_module(now, "m", (loft_module){0}), HANDLE, "null or stale");
    EXPECT_ERROR(loft_checkpoint_add_values(now, "v", LOFT_F32, NULL, 1), ARGUMENT, "values");
    loft_checkpoint_free(before);
    loft_checkpoint_free(now);
}
END_TEST

/* A limit on the size of files fails a write as a full disk does. */
START_TEST(a_full_disk_leaves_the_last_checkpoint_whole) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    run r;
    start(&r, "adam", 4000);
    train_until(&r, 1);
    loft_checkpoint_save(r.parts, "saved");
    train_until(&r, 2);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, usual.rlim_max});
    loft_checkpoint_save(r.parts, "saved");
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_ERROR(0, IO, "saved: File too large");
    ck_assert_int_eq(count_files(), 1);
    loft_checkpoint_load(r.parts, "saved");
    ck_assert_int_eq(r.iteration, 1);
    loft_checkpoint_free(r.parts);
}
END_TEST

START_TEST(a_table_that_could_not_be_loaded_is_refused_at_once) {
    LOFT_SCOPE(scope);
    loft_checkpoint *parts = loft_checkpoint_new();
    loft_params kept = loft_params_keep(table_of_one("rate", loft_parameter(scalar(1))));
    EXPECT_ERROR(loft_checkpoint_add_params(parts, "rates", kept), ARGUMENT,
                 "not a parameter or a buffer");
    loft_release(kept);
    loft_checkpoint_free(parts);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_resumed_run_has_the_bits_of_one_left_alone);
    tcase_add_test(tests, the_file_is_as_documented_also_with_an_error_pending);
    tcase_add_test(tests, a_file_that_does_not_fit_is_named_and_changes_nothing);
    tcase_add_test(tests, every_setting_that_differs_is_named);
    tcase_add_test(tests, a_full_disk_leaves_the_last_checkpoint_whole);
    tcase_add_test(tests, a_table_that_could_not_be_loaded_is_refused_at_once);
}
