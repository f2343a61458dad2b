/* Recording a step as a GPU's graph. The graph reads and writes fixed addresses, so a run copies
 * its inputs in and its results out. */
#include "core/device/device.h"
#include "core/device/launch.h"
#include "core/graph/scope.h"
#include "core/graph/table.h"
#include "core/graph/variable.h"

static const lf_type replay_type = {"replay"};

typedef struct recording {
    lf_object object;
    lf_backend *backend;
    void *graph;
    lf_table *inputs, *outputs; /* the values at those addresses */
} recording;

static void destroy_replay(void *object) {
    recording *r = object;
    lf_object_release(r->inputs);
    lf_object_release(r->outputs);
    if (r->graph)
        r->backend->graph_free(r->backend, r->graph);
    lf_pool_give(r, sizeof *r);
}

static bool copy_into(const lf_value *to, const lf_value *from) {
    return to && lf_run_copy("replay", &from->array, &to->array, 1);
}

static lf_table *copies_of(const lf_table *table) {
    lf_table *copies = table && !lf_status() ? lf_table_new() : NULL;
    for (int i = 0; copies && i < table->count && !lf_status(); i++) {
        const lf_value *value = lf_value_of(table->entries[i].ref);
        lf_tensor_desc desc = lf_desc_of(&value->array);
        lf_value *copy = lf_value_new(&desc, 1);
        if (copy_into(copy, value))
            lf_table_add(copies, table->entries[i].name, (lf_ref){.value = copy});
        lf_value_release(copy);
    }
    return copies;
}

/* A variable among the inputs, and what it held before it was lent to the step. */
typedef struct loan {
    lf_variable *variable, before;
} loan;

/* Gives the step the fixed copies: as a variable's value, or else in its table. */
static loft_params lend(const recording *r, const lf_table *given, loan *loans) {
    lf_table *table = lf_table_new();
    for (int i = 0; i < given->count; i++) {
        lf_ref ref = given->entries[i].ref, fixed = r->inputs->entries[i].ref;
        lf_table_add(table, given->entries[i].name, lf_is_variable(ref) ? ref : fixed);
        if (!lf_is_variable(ref))
            continue;
        lf_variable *variable = &ref.node->variable;
        loans[i] = (loan){variable, *variable};
        variable->value = lf_value_hold(fixed.value, variable->kind);
        variable->grad = NULL;
    }
    return lf_table_wrap(table);
}

static void give_back(const loan *loans, int count) {
    for (int i = count - 1; i >= 0; i--) { /* a tied one was lent twice */
        lf_variable *variable = loans[i].variable;
        if (!variable)
            continue;
        lf_value_unhold(variable->value, variable->kind);
        lf_value_unhold(variable->grad, LOFT_MEMORY_GRADIENTS);
        *variable = loans[i].before;
    }
}

/* Returns copies of the step's results, or null with the error recorded. */
static lf_table *run_step(const recording *r, loft_replay_fn *step, const lf_table *given,
                          void *user) {
    if (lf_status())
        return NULL;
    LF_CALLBACK(frame);
    loan *loans = LF_SCOPED_ARRAY(loan, given->count);
    if (!loans)
        return NULL;
    lf_set_device(r->backend->device);
    loft_params inputs = lend(r, given, loans);
    lf_thread.now.frozen_below = lf_thread.seq + 1;
    lf_table *results = inputs.id ? copies_of(lf_use_table(step(inputs, user))) : NULL;
    give_back(loans, given->count);
    return results;
}

static int device_of(const lf_entry *entry) {
    return lf_value_of(entry->ref)->array.device;
}

/* Null with the error recorded. */
static lf_backend *gpu_of(const lf_table *inputs) {
    bool is_on_one_gpu = inputs->count > 0 && device_of(&inputs->entries[0]) != 0;
    for (int i = 1; is_on_one_gpu && i < inputs->count; i++)
        is_on_one_gpu = device_of(&inputs->entries[i]) == device_of(&inputs->entries[0]);
    if (is_on_one_gpu)
        return lf_backend_of(device_of(&inputs->entries[0]));
    LF_FAIL(DEVICE, "a replay needs inputs that are all on one GPU");
    return NULL;
}

/* The step runs twice: for real, to take the memory that the graph will use, and then recorded. */
static void record(recording *r, loft_replay_fn *step, const lf_table *given, void *user) {
    lf_backend *gpu = r->backend;
    r->inputs = copies_of(given);
    if (!r->inputs)
        return;
    lf_object_release(run_step(r, step, given, user));
    if (!lf_status() && lf_check_backend(gpu, gpu->graph_begin(gpu)))
        r->outputs = run_step(r, step, given, user);
}

loft_replay loft_replay_record(loft_replay_fn *step, loft_params inputs, void *user) {
    LF_FRAME_OR_RETURN(frame, (loft_replay){0});
    if (!step || lf_in_task()) {
        LF_FAIL(ARGUMENT, "it needs a function, and cannot be called in a task");
        return (loft_replay){0};
    }
    lf_table *given = lf_use_table(inputs);
    if (!given || !lf_pin_object(given))
        return (loft_replay){0};
    lf_backend *gpu = gpu_of(given);
    recording *r = gpu ? lf_object_new(sizeof *r, destroy_replay) : NULL;
    uint64_t id = lf_wrap_object(r, &replay_type);
    if (!r || !id)
        return (loft_replay){0};
    r->backend = gpu;
    if (!lf_check_backend(gpu, gpu->graph_new(gpu, &r->graph)))
        return (loft_replay){0};
    record(r, step, given, user);
    lf_check_backend(gpu, gpu->graph_end(gpu));
    return (loft_replay){lf_hand_out(&frame, id)};
}

static void copy_input(const recording *r, const lf_entry *entry) {
    const lf_value *fixed = r->inputs->entries[lf_table_find(r->inputs, entry->name)].ref.value;
    lf_tensor_desc desc = lf_desc_of(&fixed->array);
    lf_value *value = lf_value_of(entry->ref);
    if (!lf_check_new_value(&desc, value, entry->name) || !lf_check_no_lanes(value, "replayed"))
        return;
    lf_value *on_gpu =
        value->array.device == desc.device ? lf_value_retain(value) : lf_value_as(value, &desc);
    if (on_gpu)
        copy_into(fixed, on_gpu);
    lf_value_release(on_gpu);
}

loft_params loft_replay_run(loft_replay replay, loft_params inputs) {
    LF_FRAME_OR_RETURN(frame, LOFT_NO_PARAMS);
    const recording *r = lf_find_object(replay.id, &replay_type);
    const lf_table *given = lf_use_table(inputs);
    if (!r || !given || !lf_check_alike(r->inputs, given))
        return LOFT_NO_PARAMS;
    for (int i = 0; i < given->count; i++)
        copy_input(r, &given->entries[i]);
    if (!lf_status())
        lf_check_backend(r->backend, r->backend->graph_run(r->backend, r->graph));
    return LF_TABLE_RESULT(frame, lf_table_wrap(copies_of(r->outputs)));
}
