/* The test on unseen tasks, as a sentence and as JSON. */
#include "common/output.h"
#include "maml/maml.h"

#include <inttypes.h>
#include <math.h>

typedef struct result {
    const settings *settings;
    double mean, ci95;
} result;

static void write_result(FILE *file, const void *contents) {
    const result *r = contents;
    const settings *s = r->settings;
    fprintf(file, "{\"preset\": \"%s\", \"algorithm\": \"%s\", \"bn\": \"%s\"", s->preset,
            algorithm_names[s->algorithm], bn_names[s->bn]);
    const struct {
        const char *key;
        int64_t value;
    } wholes[] = {{"iterations", s->loaded_iterations + s->iterations},
                  {"seed", s->seed},
                  {"ways", s->ways},
                  {"shots", s->shots},
                  {"queries", s->queries},
                  {"test_steps", s->test_steps},
                  {"test_tasks", s->test_tasks}};
    for (size_t i = 0; i < sizeof wholes / sizeof *wholes; i++)
        fprintf(file, ", \"%s\": %" PRId64, wholes[i].key, wholes[i].value);
    fprintf(file, ", \"%s\": %.6g, \"ci95\": %.6g}\n", s->family == SINE ? "mse" : "accuracy",
            r->mean, r->ci95);
}

void test(const experiment *e, loft_key key, bool writes) {
    LOFT_SCOPE(testing);
    const settings *s = &e->settings;
    loft_tensor scores =
        loft_cast(loft_select(run_test_batch(e, key), 1, s->family != SINE), LOFT_F64);
    result r = {s, loft_item(loft_mean(scores)),
                1.96 * sqrt(loft_item(loft_var_over(scores, LOFT_ALL_AXES, 1, false)) /
                            (double)s->test_tasks)};
    if (!isfinite(r.mean + r.ci95))
        loft_fail(LOFT_ERROR_NONFINITE, "testing", DIVERGED);
    if (loft_error_status())
        return;
    report_memory(s->memory, stdout);
    printf(s->family == SINE ? "mean squared error %.4f +- %.4f" : "accuracy %.2f%% +- %.2f",
           r.mean, r.ci95);
    printf(" (95%% interval) on %" PRId64 " unseen tasks, after %" PRId64 " step%s\n",
           s->test_tasks, s->test_steps, s->test_steps == 1 ? "" : "s");
    if (s->json)
        write_result(stdout, &r);
    if (writes)
        write_file(s->job.out, "result.json", write_result, &r);
}
