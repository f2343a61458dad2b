#include "core/autodiff/walk.h"

#include "core/graph/scope.h"

#include <stdlib.h>

enum {
    SHORT_WALK = 128
};

static bool visit(lf_walk *walk, lf_node *node) {
    if (!node || node->origin.seq < walk->oldest || lf_walk_place(walk, node) >= 0)
        return true;
    if (!lf_dict_put(&walk->places, (uintptr_t)node, (int64_t)walk->nodes.count))
        return false;
    return LF_PUSH(walk->nodes, node);
}

bool lf_walk_add_root(lf_walk *walk, lf_node *root) {
    return visit(walk, root);
}

static int newer_first(const void *x, const void *y) {
    uint64_t a = (*(lf_node *const *)x)->origin.seq, b = (*(lf_node *const *)y)->origin.seq;
    return (a < b) - (a > b);
}

/* A walk finds nodes in nearly this order, so a short list is sorted fastest by insertion. */
static void sort_newest_first(lf_node **nodes, size_t count) {
    if (count > SHORT_WALK) {
        qsort(nodes, count, sizeof(lf_node *), newer_first);
        return;
    }
    for (size_t i = 1; i < count; i++) {
        lf_node *next = nodes[i];
        size_t place = i;
        for (; place > 0 && nodes[place - 1]->origin.seq < next->origin.seq; place--)
            nodes[place] = nodes[place - 1];
        nodes[place] = next;
    }
}

bool lf_walk_finish(lf_walk *walk) {
    for (size_t next = 0; next < walk->nodes.count; next++) {
        const lf_node *node = walk->nodes.items[next];
        if (lf_is_beyond(node, walk->boundary))
            continue;
        for (int i = 0; i < node->input_count; i++)
            if (!visit(walk, node->inputs[i].node))
                return false;
    }
    sort_newest_first(walk->nodes.items, walk->nodes.count);
    for (size_t i = 0; i < walk->nodes.count; i++)
        if (!lf_dict_put(&walk->places, (uintptr_t)walk->nodes.items[i], (int64_t)i))
            return false;
    return true;
}

bool lf_walk_behind(lf_walk *walk, const lf_ref *roots, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!visit(walk, roots[i].node))
            return false;
    return lf_walk_finish(walk);
}

const bool *lf_walk_reaches(const lf_walk *walk, lf_node_test *test, const void *context) {
    bool *reaches = lf_status() ? NULL : LF_SCOPED_ARRAY(bool, walk->nodes.count);
    for (size_t place = walk->nodes.count; reaches && place-- > 0;) {
        const lf_node *node = walk->nodes.items[place];
        int followed = lf_is_beyond(node, walk->boundary) ? 0 : node->input_count;
        reaches[place] = test(node, context);
        for (int i = 0; i < followed && !reaches[place]; i++) {
            int64_t input = lf_walk_place(walk, node->inputs[i].node);
            reaches[place] = input >= 0 && reaches[input];
        }
    }
    return reaches;
}

void lf_walk_free(lf_walk *walk) {
    LF_LIST_FREE(walk->nodes);
    lf_dict_free(&walk->places);
}
