/* The user's functions as blocks. */
#include "core/base/options.h"
#include "core/recompute/block.h"

#include "loft/recompute.h"

#include <stdio.h>

typedef struct function_block {
    lf_block block;
    loft_block given;
    loft_op_fn *single; /* if not null, it stands for given.run */
} function_block;

static void destroy(void *object) {
    function_block *own = object;
    if (own->given.release)
        own->given.release(own->given.user);
    lf_block_free(&own->block, sizeof *own);
}

/* The function gets handles of its own, which it is free to release. */
static void run_function(const lf_block *block, const loft_tensor *arguments,
                         loft_tensor *outputs) {
    const function_block *own = (const function_block *)block;
    LF_CALLBACK(frame);
    loft_tensor *inputs = LF_SCOPED_ARRAY(loft_tensor, block->argument_count);
    for (int i = 0; inputs && i < block->argument_count; i++)
        inputs[i] = arguments[i].id ? lf_share(lf_resolve(arguments[i])) : LOFT_NONE;
    if (lf_status())
        return;
    if (own->single)
        outputs[0] = own->single(inputs, block->argument_count, own->given.user);
    else
        own->given.run(inputs, block->argument_count, outputs, own->given.user);
    if (own->single && !outputs[0].id)
        loft_fail(LOFT_ERROR_ARGUMENT, "loft_recompute", "the function returned nothing");
    for (int i = 0; i < block->output_count; i++)
        outputs[i] = LF_RESULT(frame, outputs[i]);
}

/* Takes over given.user. `outputs` can be the array `inputs`. */
static void recompute(loft_block given, loft_op_fn *single, const loft_tensor *inputs, int count,
                      loft_tensor *outputs) {
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, NULL);
    if (!given.run && !single)
        LF_FAIL(ARGUMENT, "the function is null");
    else if (count < 0 || (count > 0 && !inputs) || given.outputs < 0 || !outputs)
        LF_FAIL(ARGUMENT, "it needs arrays of %d inputs and %d outputs", count, given.outputs);
    function_block *own = lf_block_new(sizeof *own, destroy, run_function, count, given.outputs);
    loft_tensor *arguments = own ? LF_SCOPED_ARRAY(loft_tensor, count) : NULL;
    for (int i = 0; arguments && inputs && i < count; i++)
        arguments[i] = inputs[i].id ? lf_share(lf_resolve(inputs[i])) : LOFT_NONE;
    for (int i = 0; outputs && i < given.outputs; i++)
        outputs[i] = LOFT_NONE;
    if (!own || !outputs) {
        if (given.release)
            given.release(given.user);
        return;
    }
    own->given = given;
    own->single = single;
    snprintf(own->block.name.text, sizeof own->block.name.text, "a function");
    lf_apply_block(&own->block, arguments, outputs);
    for (int i = 0; i < given.outputs; i++)
        outputs[i] = LF_RESULT(frame, outputs[i]);
    lf_object_release(own);
}

loft_status loft_recompute_with(const loft_block *block, const loft_tensor *inputs, int count,
                                loft_tensor *outputs) {
    LF_ENTER();
    loft_block given;
    lf_read_options(&given, sizeof given, block, __func__);
    given.outputs = given.outputs ? given.outputs : 1;
    recompute(given, NULL, inputs, count, outputs);
    return lf_status();
}

loft_tensor loft_recompute(loft_op_fn *f, const loft_tensor *inputs, int count, void *user) {
    LF_ENTER();
    loft_tensor output;
    recompute((loft_block){.outputs = 1, .user = user}, f, inputs, count, &output);
    return output;
}
