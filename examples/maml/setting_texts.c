/* A run's settings as text, which checkpoints and models store. */
#include "maml/maml.h"

#include <inttypes.h>

const char *const setting_names[SETTINGS] = {
    "--preset",   "--algorithm", "--bn",          "--seed",       "--ways",
    "--shots",    "--queries",   "--inner-steps", "--test-steps", "--tasks",
    "--inner-lr", "--outer-lr",  "--proximity",   "--damping"};

setting_texts describe_settings(const settings *s) {
    setting_texts texts = {0};
    const size_t size = sizeof texts.of[0];
    const char *words[] = {s->preset, algorithm_names[s->algorithm], bn_names[s->bn]};
    int64_t wholes[] = {s->seed,        s->ways,       s->shots, s->queries,
                        s->inner_steps, s->test_steps, s->tasks};
    double numbers[] = {s->inner_lr, s->outer_lr, s->proximity, s->damping};
    int next = 0;
    for (int i = 0; i < 3; i++)
        snprintf(texts.of[next++], size, "%s", words[i]);
    for (int i = 0; i < 7; i++)
        snprintf(texts.of[next++], size, "%" PRId64, wholes[i]);
    for (int i = 0; i < (s->algorithm == IMAML ? 4 : 2); i++)
        snprintf(texts.of[next++], size, "%s", describe_number(numbers[i]).text);
    return texts;
}
