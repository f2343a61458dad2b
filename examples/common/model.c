#include "common/model.h"

#include "common/finite.h"
#include "common/folder.h"
#include "common/output.h"
#include "common/progress.h"
#include "loft/data.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define VERSION_KEY "loft.model"
#define VERSION "1"

enum {
    OWN_WORDS = 6,
    MOST_WORDS = OWN_WORDS + 2 * 32
};

void write_model(const char *folder, const char *program, int64_t iterations, loft_params state,
                 const char *const *metadata) {
    const char *entry = first_not_finite(state);
    if (entry)
        refuse_divergence(iterations, entry);
    if (loft_error_status())
        return;
    char count[32];
    snprintf(count, sizeof count, "%" PRId64, iterations);
    const char *all[MOST_WORDS + 1] = {VERSION_KEY, VERSION,      "program",
                                       program,     "iterations", count};
    for (int i = 0; metadata[i]; i++) {
        assert(OWN_WORDS + i < MOST_WORDS);
        all[OWN_WORDS + i] = metadata[i];
    }
    loft_safetensors_save(path_in(folder, MODEL_FILE).text, state,
                          LOFT_OPTIONS(loft_save_options, .metadata = all));
}

void write_own_model(const char *folder, const char *program, int64_t iterations, own_model model,
                     const char *const *metadata) {
    LOFT_SCOPE(saving);
    loft_module encoder = model.recipe->encoder;
    if (encoder.id)
        model.state = loft_params_merge(
            model.state, loft_params_rename(loft_module_state(encoder), "", ENCODER_PREFIX));
    char *classes = json_dumps(model.classes, JSON_COMPACT);
    char *recipe_text = json_dumps(model.recipe->json, JSON_COMPACT);
    if (!classes || !recipe_text)
        loft_fail(LOFT_ERROR_MEMORY, "cannot write", "the model's inputs cannot be made into JSON");
    char side[32];
    snprintf(side, sizeof side, "%d", model.loaded_side);
    const char *own[] = {"classes", classes, "inputs", recipe_text, "loaded-side", side};
    const char *all[MOST_WORDS + 1] = {0};
    int count = 0;
    for (; metadata[count]; count++) {
        assert(count + sizeof own / sizeof *own < MOST_WORDS);
        all[count] = metadata[count];
    }
    memcpy(all + count, own, sizeof own);
    write_model(folder, program, iterations, model.state, all);
    free(classes);
    free(recipe_text);
}

int64_t check_model(const char *file, const char *program) {
    char text[256], *end;
    if (loft_safetensors_metadata(file, "loft.checkpoint", text, sizeof text) == LOFT_OK && *text)
        loft_fail(LOFT_ERROR_FORMAT, "--load",
                  "%s is a checkpoint, for --resume: give the run's model.safetensors", file);
    if (loft_safetensors_metadata(file, VERSION_KEY, text, sizeof text) != LOFT_OK || !*text)
        return 0;
    if (strcmp(text, VERSION) != 0)
        loft_fail(LOFT_ERROR_FORMAT, "--load",
                  "%s is a model of format %s, newer than this loft's format " VERSION, file, text);
    if (loft_safetensors_metadata(file, "program", text, sizeof text) == LOFT_OK &&
        strcmp(text, program) != 0)
        loft_fail(LOFT_ERROR_FORMAT, "--load", "%s is a model of %s", file, text);
    loft_safetensors_metadata(file, "iterations", text, sizeof text);
    int64_t iterations = strtoll(text, &end, 10);
    if (*end || iterations < 0 || iterations > INT64_MAX / 2)
        loft_fail(LOFT_ERROR_FORMAT, "--load", "%s: its count of iterations is damaged", file);
    return loft_error_status() ? 0 : iterations;
}

char *read_metadata(const char *file, const char *key) {
    struct stat status;
    int64_t room = stat(file, &status) == 0 ? status.st_size : 0;
    char *text = allocate(room, 1);
    if (text && loft_safetensors_metadata(file, key, text, (size_t)room + 1) == LOFT_OK)
        return text;
    free(text);
    return NULL;
}
