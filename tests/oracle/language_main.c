/* loft's side of check_language.py. Without ANSWERS it leaves out the meta-gradient. */
#include "loft/data.h"
#include "loft/pretrained.h"
#include "oracle/language_problem.h"

#include <stdlib.h>
#include <string.h>

/* getrusage would count the memory of the program that started this one. */
static double peak_resident_bytes(void) {
    FILE *status = fopen("/proc/self/status", "re");
    char line[256];
    double kib = -1;
    while (status && fgets(line, sizeof line, status))
        if (!strncmp(line, "VmHWM:", 6))
            kib = strtod(line + 6, NULL);
    if (status)
        fclose(status);
    if (kib < 0)
        loft_fail(LOFT_ERROR_IO, __func__, "/proc/self/status does not give it");
    return 1024 * kib;
}

static loft_params results_in_float32(const char *folder, loft_tensor tokens, loft_tensor mask) {
    LOFT_NO_GRAD(scope);
    loft_module model = loft_pretrained_load(folder, NULL);
    loft_tensor results[3] = {loft_scalar(LOFT_F64, peak_resident_bytes())};
    int64_t size = loft_memory_snapshot().kinds[LOFT_MEMORY_PARAMETERS].bytes;
    results[1] = loft_scalar(LOFT_F64, (double)size);
    results[2] = logits_of(model, tokens, mask);
    return loft_params_yield(
        loft_params_from((const char *[]){"peak", "size", "logits"}, results, 3));
}

int main(int argc, char **argv) {
    if (argc != 5 && argc != 6) {
        fputs("usage: loft-language-oracle FOLDER TOKENS MASK OUT [ANSWERS]\n", stderr);
        return 2;
    }
    LOFT_SCOPE(program);
    loft_tensor tokens = loft_npy_load(argv[2]), mask = loft_npy_load(argv[3]);
    loft_params results = results_in_float32(argv[1], tokens, mask);
    if (argc == 6) {
        loft_module model =
            loft_pretrained_load(argv[1], LOFT_OPTIONS(loft_pretrained_options, .dtype = LOFT_F64));
        results = loft_params_merge(
            results, lora_meta_gradients(model, tokens, mask, loft_safetensors_load(argv[5])));
    }
    if (!loft_error_status())
        loft_safetensors_save(argv[4], results, NULL);
    return loft_error_status() != LOFT_OK;
}
