/* loft-attribute: scoring each training example by its effect on each query's loss. */
#include "attribute/attribute.h"
#include "common/launch.h"

#include <stdlib.h>
#ifdef __SSE2__
#include <pmmintrin.h>
#endif

/* A rough run fills its tensors with subnormal numbers, on which x86 is twenty times slower. */
static void flush_subnormals(void) {
#ifdef __SSE2__
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
#endif
}

static void free_study(const study *s) {
    free(s->changes);
    free(s->scores);
    free(s->losses);
    free(s->predictions);
    loft_release(s->trained);
    free_inputs(&s->x);
    json_decref(s->recipe.json);
    free_sets(&s->sets);
}

/* Nothing is printed of sound data, and no folder made, until all of it has been accepted. */
static void attribute(const settings *given, job *j) {
    LOFT_SCOPE(program);
    study s = {given};
    reading r;
    reading_open(&r, given->sets.reading);
    read_examples(&s, &r);
    plan_training(&s);
    job_claim(j);
    reading_close(&r);
    if (!loft_error_status())
        run_job(&s, j);
    if (job_is_done(j))
        publish(&s, j);
    free_study(&s);
}

int main(int argc, char **argv) {
    static job j;
    guard_standard_streams();
    join_ranks();
    settings given = read_settings(argc, argv);
    job_prepare(&j, given.job);
    loft_set_default_device(j.device);
    flush_subnormals();
    attribute(&given, &j);
    return job_close(&j);
}
