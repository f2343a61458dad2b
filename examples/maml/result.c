/* The test on unseen tasks, as a sentence and as JSON. */
#include "common/json.h"
#include "common/output.h"
#include "maml/maml.h"

#include <inttypes.h>
#include <math.h>

static json_t *as_json(const settings *s, double mean, double ci95) {
    /* clang-format off */
    return json_pack("{s:s, s:s, s:s, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:o, s:o}",
        "preset", s->preset,
        "algorithm", algorithm_names[s->algorithm],
        "bn", bn_names[s->bn],
        "iterations", (json_int_t)s->loaded_iterations + s->iterations,
        "seed", (json_int_t)s->seed,
        "ways", (json_int_t)s->ways,
        "shots", (json_int_t)s->shots,
        "queries", (json_int_t)s->queries,
        "test_steps", (json_int_t)s->test_steps,
        "test_tasks", (json_int_t)s->test_tasks,
        s->family == SINE ? "mse" : "accuracy", with_digits(mean, 6),
        "ci95", with_digits(ci95, 6));
    /* clang-format on */
}

score test(const experiment *e, loft_key key) {
    LOFT_SCOPE(testing);
    const settings *s = &e->settings;
    loft_tensor scores =
        loft_cast(loft_select(run_test_batch(e, key), 1, s->family != SINE), LOFT_F64);
    double mean = loft_item(loft_mean(scores));
    double variance = loft_item(loft_var_over(scores, LOFT_ALL_AXES, 1, false));
    double ci95 = 1.96 * sqrt(variance / (double)s->test_tasks);
    if (!isfinite(mean + ci95))
        loft_fail(LOFT_ERROR_NONFINITE, "testing", DIVERGED);
    return (score){mean, ci95};
}

void report(const settings *s, score tested, bool writes) {
    if (loft_error_status())
        return;
    json_t *result = as_json(s, tested.mean, tested.ci95);
    if (writes) /* first, since printing can fail */
        write_file(s->job.out, "result.json", write_json, result);
    report_memory(s->memory, stdout);
    printf(s->family == SINE ? "mean squared error %.4f +- %.4f" : "accuracy %.2f%% +- %.2f",
           tested.mean, tested.ci95);
    printf(" (95%% interval) on %" PRId64 " unseen tasks, after %" PRId64 " step%s\n",
           s->test_tasks, s->test_steps, s->test_steps == 1 ? "" : "s");
    if (s->json)
        write_json(stdout, result);
    json_decref(result);
}
