/* Makes each allocation of a step fail in turn, once and for good. */
#include "meta/cases.h"

static struct {
    int64_t blocks, until_failure; /* negative while nothing is to fail */
    bool for_good, has_failed;
} heap = {.until_failure = -1};

static void *allocate(size_t bytes, void *user) {
    (void)user;
    bool fails = heap.until_failure == 0;
    heap.until_failure -= !(fails && heap.for_good);
    heap.has_failed |= fails;
    heap.blocks += !fails;
    return fails ? NULL : aligned_alloc(64, (bytes + 63) / 64 * 64);
}

static void release(void *memory, size_t bytes, void *user) {
    (void)bytes, (void)user;
    heap.blocks--;
    free(memory);
}

typedef struct world {
    loft_module model, weigher;
    loft_optim inner, outer, weigher_optim;
    loft_tensor x, y;
} world;

static loft_tensor maml_task(loft_task *task, void *user) {
    const world *w = user;
    LOFT_INNER_WITH(inner, w->model, w->inner, .clip_norm = 5);
    loft_inner_step(inner,
                    loft_cross_entropy(loft_inner_forward(inner, loft_task_input(task, 0)), w->y));
    loft_tensor loss = loft_cross_entropy(loft_inner_forward(inner, w->x), w->y);
    loft_backward(loss);
    return loft_yield(loss);
}

static void maml_step(const world *w) {
    loft_tensor stacked = loft_stack((loft_tensor[]){w->x, w->x, w->x}, 3, 0);
    loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = maml_task, .user = (void *)w, .inputs = &stacked,
                                .input_count = 1, .average = true, .lanes = 2));
    loft_optim_step(w->outer);
}

static loft_tensor weigh(loft_tensor x, loft_tensor each, void *user) {
    (void)x;
    return loft_squeeze(loft_forward(((const world *)user)->weigher, loft_unsqueeze(each, 1)), 1);
}

static void reweighting_step(const world *w) {
    loft_reweighting problem = {sizeof problem, w->model, w->inner, w->x, w->y, w->x, w->y};
    loft_reweight_examples(&problem);
    loft_optim_step_from(w->weigher_optim, loft_reweight_grads(&problem, weigh, (void *)w,
                                                               loft_module_params(w->weigher)));
}

static loft_tensor pass_on(loft_tensor first, loft_tensor second, void *user) {
    (void)second, (void)user;
    return first;
}

/* What those two steps leave out: building, copying, hooks, and the rest of the context. */
static void housekeeping(const world *w) {
    loft_module copy = loft_module_clone(small_convnet());
    loft_module_load(copy, loft_module_state(w->model), NULL, &(loft_load_report){0});
    loft_on_backward(loft_module_child(copy, "1"), pass_on, NULL);
    loft_optim adam = loft_adam(loft_module_params(copy), 0.1);
    loft_optim_set(adam, "*.bias", "lr", 0.2);
    LOFT_INNER_WITH(inner, copy, adam, .norm = LOFT_NORM_SUPPORT, .keep_past = true);
    loft_inner_step(inner, loft_sum(loft_inner_forward(inner, w->x)));
    loft_inner_truncate(inner);
    loft_inner_write_back(inner, LOFT_WRITE_WEIGHTS | LOFT_WRITE_BUFFERS | LOFT_WRITE_STATE);
    loft_release(loft_params_keep(loft_optim_state(adam)));
    loft_inner_snapshot(inner);
}

static loft_tensor unrolled_step(loft_inner inner, int64_t index, void *x) {
    (void)index;
    loft_tensor loss = loft_sum(loft_square(loft_inner_forward(inner, *(loft_tensor *)x)));
    loft_inner_step(inner, loss);
    return loss;
}

static void long_unroll(const world *w) {
    loft_tensor x = loft_cast(loft_unsqueeze(w->y, 1), LOFT_F32);
    LOFT_INNER_WITH(inner, loft_nn_batch_norm(1, NULL), w->inner, .norm = LOFT_NORM_SUPPORT);
    loft_backward(loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, .step = unrolled_step,
                                                        .user = &x, .steps = 3, .bytes = 9999)));
}

static loft_tensor losses_of_rows(loft_inner inner, int64_t step, loft_tensor rows, void *user) {
    (void)step, (void)user;
    return loft_mul(fast(inner), loft_cast(rows, LOFT_F64));
}

static loft_tensor measure_miss(loft_inner inner, int64_t index, void *user) {
    (void)user;
    return miss(fast(inner), (double)index);
}

static void attribution(const world *w) {
    const loft_attribution *run = LOFT_OPTIONS(
        loft_attribution, .params = table_of_one("w", loft_scalar(LOFT_F64, 1)), .optim = w->inner,
        .losses = losses_of_rows, .measure = measure_miss, .examples = 3, .measurements = 2,
        .steps = 3, .batch = 2, .window = 2, .bytes = 9999);
    loft_scores scores = loft_attribute(run);
    loft_attribution_review(run, scores);
    loft_attribution_lds(
        loft_attribution_check(run, scores, LOFT_OPTIONS(loft_retrainings, .count = 1)));
}

static void recomputed(const world *w) {
    loft_tensor x = loft_cast(loft_unsqueeze(w->y, 1), LOFT_F32);
    loft_module model = LOFT_SEQUENTIAL(loft_nn_batch_norm(1, NULL), loft_nn_dropout(0.5));
    loft_module_set_recompute(model, NULL, true);
    loft_module_set_recompute(model, "0", true);
    LOFT_INNER(inner, model, w->inner);
    unrolled_step(inner, 0, &x);
    loft_params taps;
    loft_backward(loft_sum(loft_inner_forward_with(
        inner, &x, 1, LOFT_OPTIONS(loft_forward_options, .tap = "0", .taps = &taps))));
}

/* Between them, these two use all that the other algorithms do, and the solver. */
static void algorithms(const world *w) {
    loft_tensor x = loft_cast(loft_unsqueeze(w->y, 1), LOFT_F32);
    loft_module model = loft_nn_linear(1, 3, LOFT_OPTIONS(loft_linear_options, .no_bias = true));
    loft_meta plus = loft_meta_new("maml++", model, 1, 0.1, NULL);
    loft_meta_params(plus);
    loft_meta_train(plus, x, w->y, x, w->y);
    loft_meta_predict(plus, x, w->y, x, 0);
    loft_meta_train(loft_meta_new("imaml", model, 0, 0.1,
                                  LOFT_OPTIONS(loft_meta_options, .solver_iterations = 1)),
                    x, w->y, x, w->y);
}

static loft_tensor give_gain(const char *name, void *user) {
    (void)user;
    bool is_vector = strstr(name, "norm") != NULL;
    return loft_full(LOFT_F32, is_vector ? LOFT_DIMS(2) : LOFT_DIMS(2, 2), 1);
}

static loft_tensor keep_and_release(loft_tensor input, loft_tensor output, void *user) {
    (void)input, (void)user;
    loft_release(loft_keep(output));
    loft_release(loft_params_keep(table_of_one("output", output)));
    return LOFT_NONE;
}

/* Given weights, LoRA, a replacement, taps, and keeping in a hook. */
static void language_model(const world *w) {
    (void)w;
    loft_module model = loft_model_llama(
        LOFT_OPTIONS(loft_language_options, 2, 2, 2, 1, 1, 2, .weight = give_gain));
    loft_lora(model, "*.q_proj|lm_head", 1, NULL);
    loft_module_replace(model, "model.layers.0.mlp", loft_nn_tanh());
    loft_on_forward(loft_module_child(model, "model.norm"), keep_and_release, NULL);
    loft_tensor tokens = loft_unsqueeze(loft_arange(2), 0);
    loft_forward_with(
        model, (loft_tensor[]){tokens, tokens, loft_next_tokens(tokens, tokens)}, 3,
        LOFT_OPTIONS(loft_forward_options, .tap = "*.mlp", .taps = &(loft_params){0}));
}

/* All that a failed step must leave as it was, as one vector. */
static loft_tensor fingerprint(const world *w) {
    loft_params all = loft_params_merge(loft_module_state(w->model), loft_optim_state(w->outer));
    all = loft_params_merge(
        loft_params_rename(all, "", "model."),
        loft_params_merge(loft_module_state(w->weigher), loft_optim_state(w->weigher_optim)));
    loft_tensor parts[64];
    for (int i = 0; i < loft_params_count(all); i++)
        parts[i] = loft_cast(loft_flatten(loft_params_at(all, i), 0), LOFT_F64);
    return loft_concat(parts, loft_params_count(all), 0);
}

/* Returns whether the step got as far as the allocation that was to fail. */
static bool try_step(void (*step)(const world *), const world *w, int64_t allocation) {
    LOFT_SCOPE(around); /* it owns the tables that are made after `attempt` has failed to open */
    heap.until_failure = allocation;
    heap.has_failed = false;
    {
        LOFT_SCOPE(attempt);
        step(w);
    }
    heap.until_failure = -1;
    if (loft_error_status() != (heap.has_failed ? LOFT_ERROR_MEMORY : LOFT_OK))
        ck_abort_msg("allocation %lld: %s", (long long)allocation, pending_message());
    loft_clear_error();
    /* The pass can succeed, and the optimizer then fail. */
    loft_params_clear_grads(loft_module_params(w->model));
    return heap.has_failed;
}

static const struct {
    const char *name;
    void (*step)(const world *);
    bool for_good; /* every later allocation fails too */
} failures[] = {{"maml, once", maml_step, false},
                {"maml, for good", maml_step, true},
                {"reweighting, once", reweighting_step, false},
                {"reweighting, for good", reweighting_step, true},
                {"housekeeping, once", housekeeping, false},
                {"housekeeping, for good", housekeeping, true},
                {"a long unroll, once", long_unroll, false},
                {"attribution, once", attribution, false},
                {"recomputed blocks, once", recomputed, false},
                {"a language model, once", language_model, false},
                {"algorithms, once", algorithms, false}};

ROW_TEST(every_allocation_can_fail, failures) {
    loft_set_threads(1);
    loft_memory_set_pooling(false);
    loft_memory_set_allocator(
        LOFT_OPTIONS(loft_allocator, .allocate = allocate, .release = release));
    heap.for_good = row->for_good;
    LOFT_SCOPE(scope);
    world w = {small_convnet(), seeded(loft_nn_linear(1, 1, NULL), 1),
               loft_sgd(LOFT_NO_PARAMS, 0.1), .x = SMALL_IMAGES(1), .y = loft_arange(3)};
    w.outer = loft_adam(loft_module_params(w.model), 0.1);
    w.weigher_optim = loft_adam(loft_module_params(w.weigher), 0.1);
    try_step(row->step, &w, -1);
    loft_tensor before = loft_keep(fingerprint(&w));
    int64_t blocks = heap.blocks, bytes = loft_live_bytes(), allocation = 0;
    for (; try_step(row->step, &w, allocation); allocation++) {
        if (heap.blocks != blocks || loft_live_bytes() != bytes)
            ck_abort_msg("allocation %lld leaks", (long long)allocation);
        LOFT_SCOPE(check);
        if (distance(fingerprint(&w), before) != 0)
            ck_abort_msg("allocation %lld changes a model or an optimizer", (long long)allocation);
    }
    ck_assert_int_gt(allocation, 500);
    loft_release(before);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, every_allocation_can_fail);
}
