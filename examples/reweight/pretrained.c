/* Runs a pretrained ResNet-18: loft-resnet18 WEIGHTS IN OUT. IN has the images "x", and OUT gets
 * their "logits", and the "features" that an encoder without the last layer gives. */
#include <loft/data.h>
#include <loft/loft.h>

static loft_tensor run(loft_params weights, loft_tensor x, int64_t classes) {
    loft_module model = loft_model_resnet18(3, classes, NULL);
    loft_load_report left;
    loft_module_load(model, weights, LOFT_OPTIONS(loft_load_options, .partial = classes == 0),
                     &left);
    for (int i = 0; i < loft_params_count(left.extra); i++)
        printf("the encoder does not use %s\n", loft_params_name(left.extra, i));
    loft_module_set_training(model, false);
    loft_tensor y = loft_forward(model, x);
    if (loft_item(loft_sum(loft_cast(loft_isfinite(y), LOFT_I64))) != (double)loft_numel(y))
        loft_fail(LOFT_ERROR_NONFINITE, "loft-resnet18", "the model's output is not finite");
    return y;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("Usage: loft-resnet18 WEIGHTS IN OUT, each a safetensors file\n", stderr);
        return 2;
    }
    LOFT_NO_GRAD(program);
    loft_params weights = loft_safetensors_load(argv[1]);
    loft_tensor x = loft_params_get(loft_safetensors_load(argv[2]), "x");
    loft_tensor results[] = {run(weights, x, 1000), run(weights, x, 0)};
    if (!loft_error_status())
        loft_safetensors_save(
            argv[3], loft_params_from((const char *[]){"logits", "features"}, results, 2), NULL);
    return loft_error_status() != LOFT_OK;
}
