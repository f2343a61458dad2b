/* The first run is a part of its pass like any other. A later one is a pass of its own, over a copy
 * of all that the call could see. The block's outputs are the module's, and then what it has handed
 * to taps. */
#include "nn/module/recomputed.h"

#include "core/base/strings.h"
#include "core/graph/pattern.h"
#include "core/graph/transaction.h"
#include "core/recompute/block.h"

#include "loft/recompute.h"
#include "loft/tensor.h"

/* A module below the block's, or that one, that had ids before the block began. */
typedef struct id_count {
    uint64_t path;
    int64_t count;
} id_count;

typedef struct module_block {
    lf_block block;
    loft_tensor (*run)(loft_call *call);
    lf_forward forward; /* its modes, step, key and frozen statistics alone */
    loft_call call;     /* its module, path, count of inputs and taps alone */
    LF_LIST(id_count) counts;
    /* The block's arguments are the call's inputs, and then what stands in for variables. Where one
     * is a variable itself, this has its node instead. */
    LF_LIST(lf_node *) variables;
    lf_dict places; /* of the stand-ins among the arguments, by the model's variable */
} module_block;

typedef LF_LIST(loft_tensor) tensor_list;

static void destroy(void *object) {
    module_block *own = object;
    for (size_t i = 0; i < own->variables.count; i++)
        lf_node_release(own->variables.items[i]);
    LF_LIST_FREE(own->variables);
    LF_LIST_FREE(own->counts);
    lf_dict_free(&own->places);
    lf_object_release((lf_table *)own->forward.frozen);
    lf_object_release((lf_module *)own->call.module);
    lf_object_release(own->call.taps);
    lf_block_free(&own->block, sizeof *own);
}

/* Sets outputs[1] on, from the entries that the list has gained since it had `start`. */
static void list_tapped(const lf_tapped_list *tapped, size_t start, loft_tensor *outputs,
                        int count) {
    for (size_t i = start; i < tapped->count && i - start + 1 < (size_t)count; i++)
        outputs[i - start + 1] = lf_share(tapped->items[i].ref);
}

static void run_again(const lf_block *block, const loft_tensor *arguments, loft_tensor *outputs) {
    const module_block *own = (const module_block *)block;
    lf_ref *refs = LF_SCOPED_ARRAY(lf_ref, block->argument_count);
    loft_tensor *inputs = LF_SCOPED_ARRAY(loft_tensor, own->call.input_count);
    if (!refs || !inputs)
        return;
    for (int i = 0; i < block->argument_count; i++)
        refs[i] =
            arguments[i].id ? lf_resolve(arguments[i]) : (lf_ref){.node = own->variables.items[i]};
    for (int i = 0; i < own->call.input_count; i++)
        inputs[i] = lf_share(refs[i]);

    lf_forward forward = own->forward;
    forward.binding = &(lf_binding){&own->places, refs};
    for (size_t i = 0; i < own->counts.count; i++)
        lf_dict_put(&forward.counts, own->counts.items[i].path, own->counts.items[i].count);
    loft_call call = own->call;
    call.forward = &forward;
    call.inputs = inputs;
    call.block = lf_thread.now.block;
    outputs[0] = own->run(&call);
    list_tapped(&forward.tapped, 0, outputs, block->output_count);

    lf_tapped_free(&forward.tapped);
    lf_dict_free(&forward.counts);
    lf_object_release(forward.found);
}

static void add_argument(module_block *own, tensor_list *arguments, lf_ref tensor) {
    bool is_variable = lf_is_variable(tensor);
    if (LF_PUSH(*arguments, is_variable ? LOFT_NONE : lf_share(tensor)))
        LF_PUSH(own->variables, is_variable ? lf_node_retain(tensor.node) : NULL);
}

static void add_stand_in(module_block *own, tensor_list *arguments, const lf_binding *binding,
                         lf_node *variable) {
    lf_ref bound = lf_bound(binding, variable);
    bool is_itself = lf_is_variable(bound) && bound.node == variable;
    if (is_itself || lf_dict_get(&own->places, (uintptr_t)variable) >= 0)
        return;
    lf_dict_put(&own->places, (uintptr_t)variable, (int64_t)arguments->count);
    add_argument(own, arguments, bound);
}

/* Notes what the pass has for this module and those below it. */
static void copy_view(module_block *own, tensor_list *arguments, const lf_forward *forward,
                      const lf_module *module, uint64_t path) {
    int64_t count = lf_dict_get(&forward->counts, path);
    if (count >= 0)
        LF_PUSH(own->counts, (id_count){path, count});
    for (size_t i = 0; i < module->members.count && !lf_status(); i++) {
        const lf_member *member = &module->members.items[i];
        if (member->child)
            copy_view(own, arguments, forward, member->child, lf_hash_text(path, member->name));
        else
            add_stand_in(own, arguments, forward->binding, member->variable);
    }
}

/* Null with the error recorded. */
static module_block *block_of(const loft_call *call, tensor_list *arguments) {
    module_block *own = lf_block_new(sizeof *own, destroy, run_again, 0, 0);
    if (!own)
        return NULL;
    const lf_forward *forward = call->forward;
    own->forward = (lf_forward){.norm = forward->norm,
                                .dropout = forward->dropout,
                                .step = forward->step,
                                .key = forward->key,
                                .frozen = lf_object_retain((lf_table *)forward->frozen),
                                .in_context = forward->in_context};
    own->call = (loft_call){.module = lf_object_retain((lf_module *)call->module),
                            .path = call->path,
                            .input_count = call->input_count,
                            .taps = lf_object_retain(call->taps)};
    lf_text path = lf_path_text(lf_thread.now.module);
    snprintf(own->block.name.text, sizeof own->block.name.text,
             *path.text ? "the %.40s \"%.140s\"" : "the %.40s%.140s", call->module->def.kind,
             path.text);
    for (int i = 0; i < call->input_count; i++) {
        const lf_ref *input = call->inputs[i].id ? lf_find_ref(call->inputs[i]) : NULL;
        add_argument(own, arguments, input ? *input : (lf_ref){0});
    }
    copy_view(own, arguments, forward, call->module, call->path);
    own->block.argument_count = (int)arguments->count;
    return own;
}

static loft_tensor run_first(module_block *own, loft_call *call, const loft_tensor *arguments) {
    lf_forward *forward = call->forward;
    size_t start = forward->tapped.count;
    lf_first_run run = lf_begin_block(&own->block);
    loft_call inside = *call;
    inside.block = lf_thread.now.block;
    loft_tensor output = own->run(&inside);

    int count = 1 + (int)(forward->tapped.count - start);
    loft_tensor *outputs = LF_SCOPED_ARRAY(loft_tensor, count);
    if (outputs) {
        own->block.output_count = count;
        outputs[0] = output;
        list_tapped(&forward->tapped, start, outputs, count);
    }
    lf_end_block(run, arguments, outputs);
    if (!outputs || lf_status())
        return LOFT_NONE;
    for (int i = 1; i < count; i++)
        lf_ref_store(&forward->tapped.items[start + (size_t)i - 1].ref, lf_resolve(outputs[i]));
    return outputs[0];
}

loft_tensor lf_call_recomputed(loft_call *call, loft_tensor (*run)(loft_call *call)) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    tensor_list arguments = {0};
    module_block *own = block_of(call, &arguments);
    loft_tensor output = LOFT_NONE;
    if (own && !lf_status()) {
        own->run = run;
        output = run_first(own, call, arguments.items);
    }
    lf_object_release(own);
    LF_LIST_FREE(arguments);
    return LF_RESULT(frame, output);
}

/* The submodules of a model, each before those below it. */
typedef struct submodules {
    lf_table *paths; /* with a placeholder each */
    LF_LIST(lf_module *) modules;
} submodules;

/* With `outermost`, it leaves out all that is below a match of that pattern. */
static void list_submodules(submodules *all, const lf_module *module, const char *prefix,
                            const char *outermost) {
    for (size_t i = 0; i < module->members.count && !lf_status(); i++) {
        const lf_member *member = &module->members.items[i];
        char *path =
            member->child ? lf_string_concat(prefix, *prefix ? "." : "", member->name) : NULL;
        if (path && LF_PUSH(all->modules, member->child)) {
            lf_table_take(all->paths, path, loft_scalar(LOFT_BOOL, 0));
            if (!outermost || !lf_matches(outermost, path))
                list_submodules(all, member->child, path, outermost);
        }
        lf_string_free(path);
    }
}

static void stage_mark(lf_transaction *writes, lf_module *module, bool recomputes) {
    if (lf_check_inside(module->origin, "a module"))
        lf_stage_word(writes, lf_module_word(module, &module->recomputes), recomputes);
}

loft_status loft_module_set_recompute(loft_module module, const char *pattern, bool recomputes) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_module *top = lf_use_module(module);
    submodules all = {lf_table_new()};
    lf_table_wrap(all.paths);
    if (lf_status())
        return lf_status();
    lf_transaction writes = {0};
    if (pattern)
        list_submodules(&all, top, "", recomputes ? pattern : NULL);
    else
        stage_mark(&writes, top, recomputes);
    if (!lf_status() && lf_check_pattern(all.paths, pattern) && all.modules.items)
        LF_FOR_MATCHES(i, all.paths, pattern)
            stage_mark(&writes, all.modules.items[i], recomputes);
    LF_LIST_FREE(all.modules);
    return lf_commit(&writes);
}
