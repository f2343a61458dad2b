/* Seeded sequences of calls, whose handles can be stale, null, another type's or another thread's,
 * and whose callbacks make such calls too. Nothing may crash, and nothing may be left.
 * LOFT_TEST_SEEDS=FIRST-LAST runs other sequences. */
#include "core/op_table.h"
#include "support/expect.h"

#include <limits.h>
#include <pthread.h>

enum {
    TENSOR,
    TABLE,
    MODULE,
    OPTIM,
    INNER,
    SCOPE,
    HOOK,
    META,
    KINDS
};
enum {
    REMEMBERED = 6,
    CALLS = 400,
    MOST_KEPT = 512,
    DEEPEST = 3,
    MOST_ELEMENTS = 64
};

static uint64_t handles[KINDS][REMEMBERED], kept[MOST_KEPT], draws;
static int kept_count, depth, budget, succeeded;
static FILE *sink;

static uint64_t pick(uint64_t bound) {
    draws = draws * 6364136223846793005 + 1442695040888963407;
    return (draws >> 33) % bound;
}

/* Mostly a live one, so that sequences get somewhere. */
static uint64_t any_handle(uint64_t kind) {
    uint64_t id = handles[pick(40) ? kind : pick(KINDS)][pick(REMEMBERED)];
    for (int i = 0; i < 3 && !loft_is_valid_id(id) && pick(12); i++)
        id = handles[kind][pick(REMEMBERED)];
    return pick(40) ? id : pick(2) * draws;
}

/* A view can be huge without memory, and would take hours to go through. */
static void remember(int kind, uint64_t id) {
    if (id && (kind != TENSOR || loft_numel((loft_tensor){id}) <= MOST_ELEMENTS))
        handles[kind][pick(REMEMBERED)] = id;
}

#define DRAWN(type, ...) ((type[]){__VA_ARGS__}[pick(sizeof((type[]){__VA_ARGS__}) / sizeof(type))])
#define ONE_OF(...) DRAWN(const char *, __VA_ARGS__)
#define OR_NULL(pointer) (pick(20) ? (pointer) : NULL)
#define OPTIONS(type, ...)                                                                         \
    OR_NULL((&(type){.size = pick(30) ? sizeof(type) : pick(2) * 4, __VA_ARGS__}))
#define FLAG (pick(2) == 1)
#define SIZE                                                                                       \
    (pick(5) ? 3 : DRAWN(int64_t, 0, 1, 2, -1, 1 << 30, INT64_C(1) << 41, INT64_MAX, INT64_MIN))
#define AXIS (pick(5) ? (int)pick(2) : DRAWN(int, -1, 2, 3, 9, INT_MAX, INT_MIN))
#define REAL (pick(4) ? 0.5 : DRAWN(double, 0, 1, -1, 1e300, INFINITY, NAN))
#define DTYPE (pick(4) ? LOFT_F32 : (loft_dtype)(pick(6) - 1))
#define SHAPE ((loft_dims){pick(3) ? 2 : (int)pick(12) - 1, {SIZE, SIZE, SIZE, SIZE, 1, 1, 1, 1}})
#define SHAPE_OF_NOTHING LOFT_DIMS(SIZE, 0, SIZE)
#define KEY loft_key_from(pick(9))
#define NAME ONE_OF("weight", "bias", "0", "0.weight", "*", "w", "", "a|!", "\xff.", NULL)
#define SETTING ONE_OF("lr", "lr", "momentum", "beta1", "nesterov", "none", NULL)
#define STREAM OR_NULL(sink)
#define T ((loft_tensor){any_handle(TENSOR)})
#define P ((loft_params){any_handle(TABLE)})
#define M ((loft_module){any_handle(MODULE)})
#define O ((loft_optim){any_handle(OPTIM)})
#undef I
#define I ((loft_inner){any_handle(INNER)})
#define S ((loft_scope){any_handle(SCOPE)})
#define A ((loft_meta){any_handle(META)})
#define LOSS (pick(9) ? loft_sum(loft_sin(T)) : T)
#define TENSORS OR_NULL(((loft_tensor[]){T, T, T}))
#define COUNT_OF_THEM ((int)pick(5) - 1)
#define SOME_WINDOW                                                                                \
    OPTIONS(loft_window_options, .stride = AXIS, .pad = AXIS, .dilation = AXIS, .groups = AXIS)
#define NARROW LOFT_OPTIONS(loft_model_options, .width = pick(9) ? 1 : SIZE)
#define GRAD_OPTIONS                                                                               \
    OPTIONS(loft_grad_options, .create_graph = FLAG, .allow_unused = FLAG, .consume = FLAG,        \
            .seed = pick(4) ? LOFT_NONE : T)
#define FORWARD_OPTIONS                                                                            \
    OPTIONS(loft_forward_options, .params = FLAG ? LOFT_NO_PARAMS : P,                             \
            .norm = (loft_norm_mode)pick(6))
#define INNER_OPTIONS                                                                              \
    OPTIONS(loft_inner_options, .mode = (loft_inner_mode)AXIS, .start = (loft_inner_start)AXIS,    \
            .adapt = pick(4) ? NULL : NAME, .edit_grads = pick(4) ? NULL : give_table,             \
            .keep_past = pick(4) == 0)
#define REWEIGHTING                                                                                \
    OPTIONS(loft_reweighting, .model = M, .optim = O, .x = T, .y = T, .x_clean = T, .y_clean = T,  \
            .loss_each = loft_mse_each)

static void call_at_random(void);

/* What each callback does: a few calls, and then mostly its duty. */
static loft_tensor meddle(loft_tensor result) {
    depth++;
    while (depth <= DEEPEST && budget > 0 && pick(3))
        call_at_random();
    depth--;
    return pick(8) ? result : T;
}

static loft_tensor of_one(loft_tensor x, void *user) {
    (void)user;
    remember(TENSOR, x.id);
    return meddle(x.id ? loft_neg(x) : x);
}

static loft_tensor of_two(loft_tensor x, loft_tensor y, void *user) {
    remember(TENSOR, x.id);
    return of_one(y, user);
}

static loft_tensor of_several(const loft_tensor *inputs, int count, void *user) {
    return of_one(count > 0 ? inputs[0] : T, user);
}

static loft_tensor of_entry(const char *name, loft_tensor x, void *user) {
    (void)name;
    return of_one(x, user);
}

static loft_params give_table(loft_params table, void *user) {
    remember(TABLE, table.id);
    of_one(LOFT_NONE, user);
    return pick(8) ? table : P;
}

static loft_tensor of_table(loft_params table, void *user) {
    return loft_params_dot(table, give_table(table, user));
}

static void as_derivative(const loft_tensor *inputs, int count, loft_tensor output,
                          loft_tensor grad, const bool *wanted, loft_tensor *grads, void *user) {
    (void)inputs, (void)wanted;
    for (int i = 0; i < count; i++)
        grads[i] = of_two(output, grad, user);
}

static loft_tensor as_forward(loft_call *call, void *user) {
    remember(TENSOR, (pick(4) ? loft_call_input(call, AXIS)
                      : FLAG  ? loft_call_get(call, NAME)
                              : loft_call_child(call, NAME, T))
                         .id);
    return loft_call_dropout(call, of_one(loft_call_input(call, 0), user), REAL);
}

static loft_tensor as_init(const char *name, loft_tensor present, loft_key key, void *user) {
    (void)key;
    return of_entry(name, present, user);
}

static loft_tensor as_update(loft_update *update, loft_tensor weight, loft_tensor grad,
                             void *user) {
    if (pick(4) == 0)
        loft_update_set_state(update, NAME, FLAG ? T : loft_update_setting(update, SETTING));
    return loft_add(weight, of_two(loft_update_state(update, "w"), grad, user));
}

static loft_tensor step_once(loft_inner inner) {
    loft_params weights = loft_inner_params(inner);
    loft_inner_step(inner, loft_params_dot(weights, weights));
    loft_tensor after = loft_params_norm(loft_inner_params(inner));
    remember(TENSOR, after.id);
    return after;
}

static loft_tensor as_step(loft_inner inner, int64_t index, void *user) {
    (void)index;
    return pick(4) ? step_once(inner) : of_one(step_once(inner), user);
}

static loft_tensor as_task(loft_task *task, void *user) {
    return of_one(FLAG ? loft_task_input(task, AXIS)
                       : loft_normal(loft_task_key(task), LOFT_F32, LOFT_DIMS(3, 3), 0, 1),
                  user);
}

static const loft_op own_op = {sizeof own_op, "own", of_several, as_derivative};
static const loft_rule own_rule = {sizeof own_rule, "own", as_update, .state = {"w"}};
static const int64_t some_bytes[6] = {0, 1, 1};

#define DOES(...)                                                                                  \
    case __COUNTER__:                                                                              \
        (void)(__VA_ARGS__);                                                                       \
        break;
#define GIVES(kind, ...) DOES(remember(kind, (__VA_ARGS__).id))
#define KEEPS(kind, ...) DOES(remember(kind, kept[kept_count++] = (__VA_ARGS__).id))

/* Returns false for a number past the last call. */
static bool make_call(uint64_t number) {
    switch (number) {
#include "api/calls.h"
    default:
        return false;
    }
    return true;
}

/* Sound objects of every kind, to build on. */
static void make_sound_ones(void) {
    loft_module model =
        LOFT_SEQUENTIAL(loft_nn_linear(3, 3, NULL), loft_nn_batch_norm(3, NULL), loft_nn_relu());
    loft_tensor x = loft_normal(KEY, LOFT_F32, LOFT_DIMS(3, 3), 0, 1);
    loft_optim optim = loft_adam(loft_module_params(model), 0.1);
    remember(MODULE, model.id);
    remember(TABLE, loft_module_params(model).id);
    remember(OPTIM, optim.id);
    remember(TENSOR, loft_parameter(x).id);
    remember(TENSOR, loft_forward(model, x).id);
    remember(INNER, loft_inner_open(model, optim, NULL).id);
}

static void call_at_random(void) {
    const row *op = &rows[pick(COUNT(rows))];
    budget--;
    if (pick(25) == 0)
        make_sound_ones();
    else if (pick(6) == 0)
        remember(TENSOR, op->f((loft_tensor[]){T, T, T}, 3, NULL).id);
    else
        while (!make_call(pick(256)))
            continue;
    succeeded += !loft_error_status();
    if (pick(8))
        loft_clear_error();
}

/* It meets the first thread's live handles, and leaves stale ones of its own. */
static void *call_from_another_thread(void *unused) {
    LOFT_SCOPE(outermost);
    for (int i = 0; i < CALLS / 8; i++)
        call_at_random();
    loft_clear_error();
    return unused;
}

static void run_sequence(uint64_t seed) {
    draws = seed;
    budget = CALLS;
    memset(handles, 0, sizeof handles);
    loft_scope outermost = loft_scope_open("outermost");
    make_sound_ones();
    while (budget > CALLS / 2)
        call_at_random();
    pthread_t other;
    pthread_create(&other, NULL, call_from_another_thread, NULL);
    pthread_join(other, NULL);
    while (budget > 0)
        call_at_random();
    loft_scope_close(outermost);
    for (; kept_count > 0; kept_count--)
        if (loft_is_valid_id(kept[kept_count - 1]))
            loft_release_id(kept[kept_count - 1]);
    loft_clear_error();
    loft_memory_report left = loft_memory_snapshot();
    ck_assert_msg(left.live.bytes + left.values + left.graph_nodes + left.handles == 0,
                  "seed %d left %d bytes, %d nodes and %d handles", (int)seed, (int)left.live.bytes,
                  (int)left.graph_nodes, (int)left.handles);
}

START_TEST(random_calls_neither_crash_nor_leak) {
    const char *range = getenv("LOFT_TEST_SEEDS");
    char *rest = NULL;
    long first = strtol(range ? range : "1-300", &rest, 10), last = -strtol(rest, NULL, 10);
    sink = fopen("/dev/null", "we");
    loft_set_threads(1); /* tasks share the draws */
    loft_memory_set_limit(1 << 20);
    for (long seed = first; seed <= last; seed++) {
        if (range)
            fprintf(stderr, "seed %ld\n", seed);
        run_sequence((uint64_t)seed);
    }
    fclose(sink);
    ck_assert_int_gt(succeeded, (last - first + 1) * CALLS / 5);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, random_calls_neither_crash_nor_leak);
}
