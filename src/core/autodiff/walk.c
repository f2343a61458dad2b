#include "core/autodiff/pass.h"

#include <stdlib.h>

static bool visit(lf_walk *walk, lf_node *node, uint64_t oldest) {
    if (!node || node->origin.seq < oldest || lf_dict_get(&walk->places, (uintptr_t)node) >= 0)
        return true;
    lf_node **place = lf_list_push(&walk->nodes, sizeof *place);
    if (place)
        *place = node;
    return place && lf_dict_put(&walk->places, (uintptr_t)node, 0);
}

static int newer_first(const void *x, const void *y) {
    uint64_t a = (*(lf_node *const *)x)->origin.seq, b = (*(lf_node *const *)y)->origin.seq;
    return (a < b) - (a > b);
}

static bool walk_graph(lf_walk *walk, const lf_ref *roots, size_t count, uint64_t oldest,
                       bool within_task, uint64_t edge) {
    *walk = (lf_walk){0};
    for (size_t i = 0; i < count; i++)
        if (!visit(walk, roots[i].node, oldest))
            return false;
    for (size_t next = 0; next < walk->nodes.count; next++) {
        const lf_node *node = ((lf_node **)walk->nodes.items)[next];
        if ((within_task && lf_is_outside(node->origin)) || (edge && lf_is_at_edge(node, edge)))
            continue;
        for (int i = 0; i < node->input_count; i++)
            if (!visit(walk, node->inputs[i].node, oldest))
                return false;
    }
    lf_node **nodes = walk->nodes.items;
    if (nodes)
        qsort(nodes, walk->nodes.count, sizeof *nodes, newer_first);
    for (size_t i = 0; nodes && i < walk->nodes.count; i++)
        if (!lf_dict_put(&walk->places, (uintptr_t)nodes[i], (int64_t)i))
            return false;
    return true;
}

bool lf_walk_graph(lf_walk *walk, const lf_ref *roots, size_t count, uint64_t oldest,
                   bool within_task) {
    return walk_graph(walk, roots, count, oldest, within_task, 0);
}

bool lf_walk_to_edge(lf_walk *walk, const lf_ref *roots, size_t count, uint64_t edge) {
    return walk_graph(walk, roots, count, 0, false, edge);
}

void lf_walk_free(lf_walk *walk) {
    lf_list_free(&walk->nodes);
    lf_dict_free(&walk->places);
}
