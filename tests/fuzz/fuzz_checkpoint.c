/* A checkpoint that is refused must change nothing, and a run must be able to go on from any other.
 */
#include "fuzz/fuzz.h"
#include "loft/checkpoint.h"

typedef struct run {
    loft_module model;
    loft_optim adam;
    loft_key key;
    int64_t iteration;
} run;

static loft_checkpoint *start(run *r) {
    *r = (run){loft_nn_linear(2, 1, NULL)};
    loft_module_init(r->model, loft_key_from(1));
    r->adam = loft_adam(loft_module_params(r->model), 0.1);
    loft_checkpoint *parts = loft_checkpoint_new();
    loft_checkpoint_add_module(parts, "m", r->model);
    loft_checkpoint_add_optim(parts, "o", r->adam);
    loft_checkpoint_add_key(parts, "k", &r->key);
    loft_checkpoint_add_values(parts, "i", LOFT_I64, &r->iteration, 1);
    loft_checkpoint_add_setting(parts, "s", "1");
    return parts;
}

static void step(run *r) {
    loft_backward(loft_sum(loft_forward(r->model, loft_full(LOFT_F32, LOFT_DIMS(1, 2), 1))));
    loft_optim_step(r->adam);
    r->iteration = 1;
}

static double weight_of(const run *r) {
    return loft_item(loft_params_norm(loft_module_params(r->model)));
}

void write_seeds(void) {
    run r;
    loft_checkpoint *parts = start(&r);
    loft_checkpoint_save(parts, "corpus/fresh");
    drop_checksum("corpus/fresh");
    step(&r);
    loft_checkpoint_save(parts, "corpus/stepped");
    drop_checksum("corpus/stepped");
    loft_checkpoint_save(parts, "corpus/with-checksum");
    loft_checkpoint_free(parts);
}

void read_input(const char *path, const uint8_t *bytes, size_t size) {
    (void)bytes, (void)size;
    run r;
    loft_checkpoint *parts = start(&r);
    double before = weight_of(&r);
    loft_checkpoint_load(parts, path);
    if (loft_clear_error())
        require(weight_of(&r) == before && r.iteration == 0 && loft_optim_steps(r.adam) == 0);
    step(&r);
    require(loft_error_status() == LOFT_OK);
    loft_checkpoint_free(parts);
}
