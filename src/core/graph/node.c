#include "core/graph/node.h"

#include "core/base/counters.h"
#include "core/base/pool.h"
#include "core/graph/realm.h"
#include "core/ops/apply.h"

static size_t node_bytes(int input_count, int output_count) {
    return sizeof(lf_node) + (size_t)input_count * sizeof(lf_ref) +
           (size_t)output_count * sizeof(lf_output);
}

lf_node *lf_node_new(const lf_op *op, int input_count, int output_count) {
    lf_node *node = lf_new(node_bytes(input_count, output_count));
    if (!node)
        return NULL;
    atomic_init(&node->refs, 1);
    node->origin = lf_origin_new();
    node->op = op;
    node->input_count = input_count;
    node->output_count = output_count;
    node->outputs = (lf_output *)(node->inputs + input_count);
    lf_count(LF_COUNTER_NODES, op != NULL);
    return node;
}

void lf_node_link(lf_node *node, int input, lf_node *source, int output) {
    node->inputs[input].node = lf_node_retain(source);
    node->inputs[input].output = output;
    if (source && source->origin.seq >= node->origin.seq) /* another thread made it */
    {
        lf_thread.seq = source->origin.seq;
        node->origin = lf_origin_new();
    }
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
    if (node->op) {
        lf_node_consume(node);
        lf_count(LF_COUNTER_NODES, -1);
    } else {
        lf_value_unhold(node->variable.value, node->variable.kind);
        lf_value_unhold(node->variable.grad, LOFT_MEMORY_GRADIENTS);
    }
    lf_pool_give(node, node_bytes(node->input_count, node->output_count));
}

void lf_node_release(lf_node *node) {
    if (!node || !lf_refs_down(&node->refs))
        return;
    for (lf_node *next; node; node = next) {
        next = node->next_to_free;
        lf_object_release(node->object); /* first, since it can hold the same inputs */
        for (int i = 0; i < node->input_count; i++) {
            lf_node *input = node->inputs[i].node;
            if (input && lf_refs_down(&input->refs)) {
                input->next_to_free = next;
                next = input;
            }
        }
        free_node(node);
    }
}
