/* The settings of a context's optimizer, for each weight. */
#include "core/graph/pattern.h"
#include "meta/context/fast_weights.h"

static lf_entry fast_entry(const lf_context *context, int place) {
    return (lf_entry){context->weights->entries[place].name, context->now[place]};
}

static void store(lf_context *context, int place, int setting, lf_number_or_tensor value) {
    lf_number_or_tensor_store(&context->weight_states[place].settings[setting], value);
    lf_note_source(context, value.ref.node);
}

static loft_status set(loft_inner inner, const char *pattern, const char *name,
                       lf_number_or_tensor value) {
    lf_context *context = lf_own_context(inner);
    int setting = context ? lf_check_setting(&context->optimizer->rule, name, value) : -1;
    if (setting < 0 || !lf_check_pattern(context->weights, pattern))
        return lf_status();
    bool any = false;
    for (int writing = 0; writing < 2; writing++) {
        LF_FOR_MATCHES(i, context->weights, pattern) {
            lf_entry weight = fast_entry(context, i);
            if (!context->weight_states[i].adapts || lf_status())
                continue;
            any = true;
            if (writing)
                store(context, i, setting, value);
            else
                lf_check_setting_fits(name, value, &weight);
        }
    }
    return any ? lf_status() : LF_FAIL(ARGUMENT, "no weight that matches \"%s\" adapts", pattern);
}

loft_status loft_inner_set(loft_inner inner, const char *pattern, const char *name, double value) {
    LF_ENTER();
    return set(inner, pattern, name, (lf_number_or_tensor){true, value});
}

loft_status loft_inner_set_tensor(loft_inner inner, const char *pattern, const char *name,
                                  loft_tensor value) {
    LF_ENTER();
    const lf_ref *ref = lf_find_ref(value);
    return ref ? set(inner, pattern, name, (lf_number_or_tensor){.is_set = true, .ref = *ref})
               : lf_status();
}

loft_status loft_inner_set_each(loft_inner inner, const char *name, loft_params values) {
    LF_ENTER();
    lf_context *context = lf_own_context(inner);
    const lf_table *table = lf_use_table(values);
    for (int writing = 0; context && table && writing < 2; writing++) {
        for (int i = 0; i < table->count; i++) {
            lf_number_or_tensor value = {.is_set = true, .ref = table->entries[i].ref};
            int place =
                lf_table_require(context->weights, table->entries[i].name, "the context's weights");
            int setting = lf_check_setting(&context->optimizer->rule, name, value);
            if (place < 0 || setting < 0)
                return lf_status();
            lf_entry weight = fast_entry(context, place);
            if (!lf_check_setting_fits(name, value, &weight))
                return lf_status();
            if (writing)
                store(context, place, setting, value);
        }
    }
    return lf_status();
}
