#include "common/demo.h"

#include "common/finite.h"
#include "common/launch.h"

labelled rows_between(labelled from, int64_t start, int64_t end) {
    return (labelled){loft_slice(from.pixels, 0, start, end, 1),
                      loft_slice(from.labels, 0, start, end, 1)};
}

labelled random_rows(labelled from, loft_key key, int64_t count) {
    int64_t spare = loft_numel(from.labels) - count;
    int64_t start = spare > 0 ? loft_key_below(key, spare + 1) : 0;
    return rows_between(from, start, start + count);
}

double accuracy_on(loft_inner inner, labelled set) {
    LOFT_NO_GRAD(scoring);
    loft_tensor logits = loft_inner_forward(inner, set.pixels);
    if (!is_finite(logits))
        loft_fail(LOFT_ERROR_NONFINITE, "training",
                  "it diverged, and the model's output is not finite");
    loft_tensor guesses = loft_argmax(logits, 1);
    return 100 * loft_item(loft_mean(loft_cast(loft_equal(guesses, set.labels), LOFT_F64)));
}

static int64_t given_or(int64_t given, int64_t preset) {
    return given < 0 ? preset : given;
}

demo start_demo(const char *name, const char *about, demo full, demo quick, int argc, char **argv) {
    guard_standard_streams();
    demo d = {.iterations = -1, .steps = -1, .states = -1};
    int64_t seed = 1, threads = 0;
    const char *device = "cpu";
    const flag flags[] = {
        {"--data", "DIR", "Fashion-MNIST's IDX files; default: Debian's dataset-fashion-mnist",
         .text = &d.data},
        {"--out", "DIR", "gets the result and its picture, in place of earlier ones",
         .text = &d.out},
        {"--quick", NULL, "a small run, to see that it works", .on = &d.quick},
        {"--iterations", "N", "outer steps", .whole = &d.iterations, .most = 1e9},
        {"--steps", "N", "inner steps", .whole = &d.steps, .least = 1, .most = 1e9},
        {"--states", "N", "states to store; 0 stores every step's graph", .whole = &d.states,
         .most = 1e9},
        {"--seed", "S", "fixes the whole run; default 1", .whole = &seed, .most = 0x1p63},
        {"--threads", "N", "default: one for each core", .whole = &threads, .least = 1,
         .most = LOFT_MAX_THREADS},
        {"--device", "NAME", "cpu, the default, cuda or cuda:N", .text = &device},
        {0}};
    read_flags(&(command){name, NULL, about, flags}, argc, argv);
    refuse_ranks();
    const demo *preset = d.quick ? &quick : &full;
    d.iterations = given_or(d.iterations, preset->iterations);
    d.steps = given_or(d.steps, preset->steps);
    d.states = given_or(d.states, preset->states);
    d.key = loft_key_from((uint64_t)seed);
    print_errors_plainly();
    loft_set_threads((int)threads);
    loft_set_default_device(loft_device_open(device));
    prepare_folder(d.out);
    return d;
}
