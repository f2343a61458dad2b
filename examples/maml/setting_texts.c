/* A run's settings as text, which checkpoints and models store. */
#include "maml/maml.h"

#include <inttypes.h>

const char *const setting_names[SETTINGS] = {
    "--preset",  "--algorithm", "--bn",       "--seed",      "--ways",        "--shots",
    "--queries", "--size",      "--channels", "--model",     "--inner-steps", "--test-steps",
    "--tasks",   "--inner-lr",  "--outer-lr", "--proximity", "--damping"};

setting_texts describe_settings(const settings *s) {
    setting_texts texts = {0};
    const size_t size = sizeof texts.of[0];
    const char *words[] = {s->preset, algorithm_names[s->algorithm], bn_names[s->bn]};
    int64_t task[] = {s->seed, s->ways, s->shots, s->queries};
    int64_t steps[] = {s->inner_steps, s->test_steps, s->tasks};
    double numbers[] = {s->inner_lr, s->outer_lr, s->proximity, s->damping};
    int next = 0;
    for (int i = 0; i < 3; i++)
        snprintf(texts.of[next++], size, "%s", words[i]);
    for (int i = 0; i < 4; i++)
        snprintf(texts.of[next++], size, "%" PRId64, task[i]);
    settings own = family_defaults(s->family);
    if (s->family == PHOTOS || s->size != own.size || s->channels != own.channels ||
        s->network != own.network) {
        snprintf(texts.of[next], size, "%" PRId64, s->size);
        snprintf(texts.of[next + 1], size, "%" PRId64, s->channels);
        snprintf(texts.of[next + 2], size, "%s", network_names[s->network]);
    }
    next += 3;
    for (int i = 0; i < 3; i++)
        snprintf(texts.of[next++], size, "%" PRId64, steps[i]);
    for (int i = 0; i < (s->algorithm == IMAML ? 4 : 2); i++)
        snprintf(texts.of[next++], size, "%s", describe_number(numbers[i]).text);
    return texts;
}
