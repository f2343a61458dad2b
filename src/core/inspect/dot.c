/* A graph in Graphviz's DOT language. */
#include "core/autodiff/walk.h"
#include "core/graph/handle.h"
#include "core/ops/apply.h"

#include "loft/debug.h"

#include <inttypes.h>
#include <stdio.h>

static int64_t bytes_of(const lf_value *saved) {
    return saved ? lf_value_buffer_bytes(saved) : 0;
}

/* A custom op's name is the user's text. */
static void print_escaped(const char *text, FILE *stream) {
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            fputc('\\', stream);
        if (*text == '&')
            fputs("&amp;", stream);
        else
            fputc((unsigned char)*text < ' ' ? ' ' : *text, stream);
    }
}

static void print_node(const lf_walk *walk, const lf_node *node, size_t number, FILE *stream) {
    int64_t saved = 0;
    for (int i = 0; i < node->input_count; i++)
        saved += bytes_of(node->inputs[i].value);
    for (int i = 0; i < node->output_count; i++)
        saved += bytes_of(node->outputs[i].saved);
    fprintf(stream, "  n%zu [label=\"", number);
    print_escaped(node->op ? lf_node_name(node) : "parameter", stream);
    const lf_tensor_desc *desc = &node->outputs[0].desc;
    fprintf(stream, "\\n%s %s", lf_dtype_name(desc->dtype), lf_dims_text(desc->shape).text);
    if (saved || node->consumed)
        fprintf(stream, "\\nsaved %" PRId64 " bytes%s", saved, node->consumed ? " (consumed)" : "");
    fprintf(stream, "\"%s];\n", node->op ? "" : ", style=filled, fillcolor=lightblue");
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i].node)
            fprintf(stream, "  n%" PRId64 " -> n%zu;\n", lf_walk_place(walk, node->inputs[i].node),
                    number);
}

loft_status loft_graph_print(loft_tensor x, FILE *stream) {
    LF_ENTER();
    lf_ref root = lf_resolve(x);
    if (!root.value || !lf_check_stream(stream))
        return lf_status();
    lf_walk walk = {0};
    bool walked = lf_walk_behind(&walk, &root, 1);
    if (walked) {
        fputs("digraph loft {\n  node [shape=box];\n", stream);
        for (size_t i = 0; i < walk.nodes.count; i++)
            print_node(&walk, walk.nodes.items[i], i, stream);
        fputs("}\n", stream);
    }
    lf_walk_free(&walk);
    return walked ? lf_finish_stream(stream) : lf_status();
}
