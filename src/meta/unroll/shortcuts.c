#include "meta/unroll/shortcuts.h"

#include "meta/context/fast_weights.h"

typedef struct lf_shortcut {
    lf_ref *place;
    lf_ref tensor; /* owned; empty if the place now has one that uses the state */
} lf_shortcut;

typedef struct step_graph {
    const lf_context *context;
    lf_origin since, boundary;
} step_graph;

/* A hook must see its whole gradient, of which a shortcut would carry only a part. */
static bool bars_shortcut(const lf_node *node, const void *step) {
    const step_graph *graph = step;
    if (!lf_is_beyond(node, graph->boundary))
        return node->hooks || lf_is_weight_of(node, graph->context);
    return !lf_is_beyond(node, graph->since) || lf_is_weight_of(node, graph->context);
}

static void note(lf_shortcuts *shortcuts, lf_ref *place, lf_ref tensor) {
    int64_t index = lf_dict_get(&shortcuts->places, (uintptr_t)place);
    if (index < 0) {
        index = (int64_t)shortcuts->list.count;
        if (!LF_PUSH(shortcuts->list, (lf_shortcut){place}) ||
            !lf_dict_put(&shortcuts->places, (uintptr_t)place, index))
            return;
    }
    lf_ref_store(&shortcuts->list.items[index].tensor, tensor);
}

void lf_note_shortcuts(lf_shortcuts *shortcuts, lf_context *context, lf_origin since,
                       lf_origin boundary) {
    lf_given_tensors given = {0};
    lf_list_given(context, boundary, &given);
    const bool *is_barred = lf_given_reach(&given, (lf_walk){.boundary = boundary}, bars_shortcut,
                                           &(step_graph){context, since, boundary});
    for (size_t i = 0; is_barred && i < given.count && !lf_status(); i++)
        note(shortcuts, given.items[i], is_barred[i] ? (lf_ref){0} : *given.items[i]);
    LF_LIST_FREE(given);
}

void lf_take_shortcuts(const lf_shortcuts *shortcuts) {
    for (size_t i = 0; i < shortcuts->list.count; i++) {
        const lf_shortcut *shortcut = &shortcuts->list.items[i];
        bool still_holds =
            shortcut->place->node && shortcut->place->value == shortcut->tensor.value;
        if (shortcut->tensor.value && still_holds)
            lf_ref_store(shortcut->place, shortcut->tensor);
    }
}

void lf_free_shortcuts(lf_shortcuts *shortcuts) {
    for (size_t i = 0; i < shortcuts->list.count; i++)
        lf_ref_release(shortcuts->list.items[i].tensor);
    LF_LIST_FREE(shortcuts->list);
    lf_dict_free(&shortcuts->places);
}
