/* Every flag and named value of a release must still be taken. Add to this file; remove nothing. */
#include "programs/run.h"

#define COMMON " --threads 1 --device cpu"
#define TRAINING COMMON " --data d --out o --iterations 1 --seed 1"
#define JOB TRAINING " --resume --checkpoint-every 1 --json --memory"
#define UNROLL TRAINING " --quick --steps 1 --states 1"

/* A command, as the row's name, and the values that its last flag takes, if they have names. */
static const struct {
    const char *name, *values;
} released[] = {
    /* 0.1 */
    {"loft-maml" JOB " --test-data t --load m --support s --query q --lanes 1"},
    {"loft-maml --ways 2 --shots 1 --queries 1 --tasks 1 --test-tasks 2"},
    {"loft-maml --inner-steps 1 --test-steps 1 --inner-lr 1 --outer-lr 1"},
    {"loft-maml --proximity 1 --damping 1"},
    {"loft-maml --preset", "sine omniglot-5w1s omniglot-5w5s omniglot-20w1s omniglot-20w5s"},
    {"loft-maml --preset", "omniglot-higher mini-imagenet-5w1s mini-imagenet-5w5s"},
    {"loft-maml --algorithm", "maml fomaml anil meta-sgd maml++ reptile imaml"},
    {"loft-maml --bn", "batch support running"},
    {"loft-reweight" JOB},
    {"loft-reweight --preset", "imbalance noise"},
    {"loft-reweight --method", "plain random ren weight-net encoder"},
    {"loft-schedule" UNROLL},
    {"loft-clean" UNROLL},
    {"loft-distill" UNROLL},
    {"loft-bench" COMMON " --seconds 1 --tasks 1 --steps 1 --states 1 --lanes 1"},
    {"loft-bench --replay --dump f --memory --peak --dtype", "f32 f64"},
    {"loft-oracle --device cpu --lanes 1 --states 1 --dtype", "f32 f64"},
    /* since 0.1 */
    {"loft-sources --out o --quick --iterations 1 --steps 1 --seed 1 --threads 1"},
    {"loft-reweight --lr 1"},
    {"loft-reweight --clean c --test-data t --label l --encoding e --exact-labels --skip-bad"},
    {"loft-reweight --allow-mismatch --size 1 --encoder e --folds 2 --load m --query q"},
    {"loft-reweight --model", "linear mlp conv resnet8"},
    {"loft-reweight --folds 2 --method", "correct"},
    {"loft-maml --size 16 --channels 1 --encoding e --exact-labels --skip-bad --preset", "photos"},
    {"loft-maml --model", "conv4 conv4-strided conv3 resnet8 resnet12"},
    {"loft-attribute" COMMON " --data d --query q --out o --seed 1 --resume --checkpoint-every 1"},
    {"loft-attribute --queries 1 --predicted --check 2 --drop 0.1 --json --memory --size 1"},
    {"loft-attribute --label l --encoding e --exact-labels --skip-bad --allow-mismatch --encoder "
     "e"},
    {"loft-attribute --epochs 1 --batch 1 --lr 1 --logit-scale 1 --window 1 --budget 1"},
    {"loft-attribute --preset fashion --model", "linear mlp conv"},
};

/* Flags are read in order, so a last --version ends the program once it has taken the others. */
static void try_with(const char *command, const char *value, int length) {
    char line[512];
    snprintf(line, sizeof line, "%s %.*s --version", command, length, value);
    run_ok(line);
}

ROW_TEST(a_released_command_is_taken, released) {
    enter_scratch_folder();
    const char *values = row->values ? row->values : "";
    do {
        size_t length = strcspn(values, " ");
        try_with(row->name, values, (int)length);
        values += length + (values[length] == ' ');
    } while (*values);
}
END_TEST

START_TEST(a_last_version_flag_hides_no_refusal) {
    enter_scratch_folder();
    expect_refusal("loft-maml --absent --version", "--absent");
    expect_refusal("loft-maml --preset absent --version", "absent");
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_released_command_is_taken);
    tcase_add_test(tests, a_last_version_flag_hides_no_refusal);
}
