/* Reweighting, with nothing left behind: a ResNet encoder and a coefficient vector weight each
 * example's loss, and both their gradients are returned from inside the context. */
#include <loft/loft.h>

#include <inttypes.h>
#include <stdio.h>

enum {
    BATCH = 32,
    FEATURES = 64,
    CLASSES = 10
};

typedef struct batch {
    loft_tensor x, y;
} batch;

typedef struct gradients {
    loft_tensor coefficients;
    loft_params encoder;
} gradients;

static gradients meta_gradients(loft_module model, loft_optim sgd, loft_module encoder,
                                loft_tensor coefficients, batch train, batch validation) {
    LOFT_INNER_WITH(inner, model, sgd, .start = LOFT_START_DETACHED);
    loft_tensor each = loft_cross_entropy_each(loft_inner_forward(inner, train.x), train.y);
    loft_tensor weights = loft_sigmoid(loft_matmul(loft_forward(encoder, train.x), coefficients));
    loft_inner_step(inner, loft_mean(loft_mul(weights, each)));

    loft_tensor loss = loft_cross_entropy(loft_inner_forward(inner, validation.x), validation.y);
    return (gradients){loft_keep(loft_grad(loss, coefficients)),
                       loft_params_keep(loft_params_grad(loss, loft_module_params(encoder)))};
}

static batch random_batch(uint64_t seed) {
    loft_key key = loft_key_from(seed);
    return (batch){
        loft_normal(key, LOFT_F32, LOFT_DIMS(BATCH, 3, 32, 32), 0, 1),
        loft_categorical(loft_key_fold(key, 1), loft_full(LOFT_F32, LOFT_DIMS(BATCH, CLASSES), 0))};
}

int main(void) {
    LOFT_SCOPE(program);
    loft_module model = loft_model_cifar_resnet(8, 3, CLASSES, NULL);
    loft_module encoder = loft_model_cifar_resnet(
        8, 3, 0, LOFT_OPTIONS(loft_model_options, .no_running_stats = true));
    loft_tensor coefficients = loft_parameter(loft_full(LOFT_F32, LOFT_DIMS(FEATURES), 0.01));
    loft_optim sgd = loft_sgd(loft_module_params(model), 0.1);
    batch train = random_batch(1), validation = random_batch(2);

    int64_t before = loft_live_bytes();
    loft_memory_reset_peak();
    gradients grads = meta_gradients(model, sgd, encoder, coefficients, train, validation);
    loft_memory_report after = loft_memory_snapshot();

    printf("live bytes before      %10" PRId64 "\n", before);
    printf("at the peak            %10" PRId64 "\n", after.live.peak_bytes);
    printf("after                  %10" PRId64 "\n", after.live.bytes);
    printf("the returned gradients %10" PRId64 "\n", after.kinds[LOFT_MEMORY_KEPT].bytes);
    printf("graph nodes left       %10" PRId64 "\n", after.graph_nodes);
    loft_release(grads.coefficients);
    loft_release(grads.encoder);
    return loft_error_status() != LOFT_OK;
}
