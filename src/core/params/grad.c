/* Gradients for tables. */
#include "core/autodiff/grad.h"
#include "core/graph/scope.h"
#include "core/graph/table.h"

#include "loft/params.h"

loft_params loft_params_grad_with(loft_tensor output, loft_params inputs,
                                  const loft_grad_options *options) {
    LF_FRAME_OR_RETURN(frame, LOFT_NO_PARAMS);
    lf_table *table = lf_find_table(inputs);
    if (!table || !lf_pin_object(table))
        return LOFT_NO_PARAMS;
    lf_ref *refs = LF_SCOPED_ARRAY(lf_ref, table->count);
    const char **names = LF_SCOPED_ARRAY(const char *, table->count);
    loft_tensor *grads = LF_SCOPED_ARRAY(loft_tensor, table->count);
    if (!refs || !names || !grads)
        return LOFT_NO_PARAMS;
    for (int i = 0; i < table->count; i++) {
        refs[i] = table->entries[i].ref;
        names[i] = table->entries[i].name;
    }
    if (lf_grad(output, refs, names, table->count, grads, options) != LOFT_OK)
        return LOFT_NO_PARAMS;
    return LF_TABLE_RESULT(frame, loft_params_from(names, grads, table->count));
}

loft_params loft_params_grad(loft_tensor output, loft_params inputs) {
    LF_ENTER();
    return loft_params_grad_with(output, inputs, NULL);
}

loft_params loft_params_hvp(loft_tensor loss, loft_params inputs, loft_params vector,
                            bool create_graph) {
    LF_FRAME_OR_RETURN(frame, LOFT_NO_PARAMS);
    lf_set_recording(true);
    loft_params grads =
        loft_params_grad_with(loss, inputs, LOFT_OPTIONS(loft_grad_options, .create_graph = true));
    if (!lf_check_alike(lf_use_table(grads), lf_use_table(vector)))
        return LOFT_NO_PARAMS;
    /* As a seed, not a factor, the vector is not differentiated even if it depends on the inputs.
     */
    loft_grad_options seeded = {sizeof seeded, create_graph, .allow_unused = true,
                                .seed = loft_params_flatten(loft_params_merge(grads, vector))};
    return LF_TABLE_RESULT(frame,
                           loft_params_grad_with(loft_params_flatten(grads), inputs, &seeded));
}
