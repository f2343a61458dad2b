#include "core/graph/node.h"

#include "core/base/counters.h"
#include "core/base/pool.h"
#include "core/graph/realm.h"

/* A node, its inputs, its outputs and its attributes lie in one block, in that order. */
static size_t node_bytes(int input_count, int output_count, size_t attrs_size) {
    return sizeof(lf_node) + (size_t)input_count * sizeof(lf_ref) +
           (size_t)output_count * sizeof(lf_output) + attrs_size;
}

static size_t bytes_of(const lf_node *node) {
    return node_bytes(node->input_count, node->output_count, node->op ? node->attrs.size : 0);
}

int64_t lf_node_footprint(const lf_node *node) {
    return lf_pool_footprint(bytes_of(node));
}

static void link_input(lf_node *node, int input, lf_ref source) {
    node->inputs[input] = (lf_ref){lf_value_hold(source.value, LOFT_MEMORY_SAVED),
                                   lf_node_retain(source.node), source.output};
    if (source.node && source.node->origin.seq > lf_thread.seq) /* another thread made it */
        lf_thread.seq = source.node->origin.seq;
}

lf_node *lf_record(const lf_node_spec *spec) {
    assert(spec->op || (spec->input_count == 0 && spec->attrs.size == 0));
    lf_node *node = lf_new(node_bytes(spec->input_count, spec->output_count, spec->attrs.size));
    if (!node)
        return NULL;
    atomic_init(&node->refs, 1);
    node->op = spec->op;
    node->maker =
        lf_thread.now.differentiating ? lf_thread.now.differentiating : lf_thread.now.function;
    node->object = lf_object_retain(spec->object);
    node->input_count = spec->input_count;
    node->output_count = spec->output_count;
    node->outputs = (lf_output *)(node->inputs + spec->input_count);
    for (int i = 0; i < spec->input_count; i++)
        link_input(node, i, spec->inputs[i]);
    for (int i = 0; i < spec->output_count; i++) {
        node->outputs[i].desc = spec->outputs[i].desc;
        node->outputs[i].saved = lf_value_hold(spec->outputs[i].saved, LOFT_MEMORY_SAVED);
    }
    if (spec->attrs.size > 0) {
        void *copy = node->outputs + spec->output_count;
        memcpy(copy, spec->attrs.bytes, spec->attrs.size);
        node->attrs = (lf_op_attrs){copy, spec->attrs.size};
    }
    node->origin = lf_origin_new();
    lf_count(LF_COUNTER_NODES, spec->op != NULL);
    return node;
}

static void drop_saved(lf_node *node, lf_value **saved) {
    if (!*saved)
        return;
    lf_value_store(saved, NULL, LOFT_MEMORY_SAVED);
    node->consumed = true;
}

void lf_node_consume(lf_node *node) {
    for (int i = 0; i < node->input_count; i++)
        drop_saved(node, &node->inputs[i].value);
    for (int i = 0; i < node->output_count; i++)
        drop_saved(node, &node->outputs[i].saved);
}

static void free_node(lf_node *node) {
    while (node->hooks)
        lf_object_release(node->hooks);
    lf_object_release(node->object);
    for (int i = 0; i < node->input_count; i++)
        lf_node_release(node->inputs[i].node);
    if (node->op) {
        lf_node_consume(node);
        lf_count(LF_COUNTER_NODES, -1);
    } else {
        lf_value_unhold(node->variable.value, node->variable.kind);
        lf_value_unhold(node->variable.grad, LOFT_MEMORY_GRADIENTS);
    }
    lf_pool_give(node, bytes_of(node));
}

/* A node that dies while another is being freed waits its turn in a list. */
void lf_node_free(lf_node *node) {
    static _Thread_local struct {
        lf_node *first;
        bool is_being_freed;
    } dead;
    node->next_to_free = dead.first;
    dead.first = node;
    if (dead.is_being_freed)
        return;
    dead.is_being_freed = true;
    while (dead.first) {
        lf_node *next = dead.first;
        dead.first = next->next_to_free;
        free_node(next);
    }
    dead.is_being_freed = false;
}
