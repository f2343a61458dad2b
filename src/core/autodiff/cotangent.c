#include "core/autodiff/cotangent.h"

int64_t lf_deposit_place(const lf_deposits *deposits, lf_ref tensor) {
    return lf_dict_get(&deposits->places, lf_output_key(tensor.node, tensor.output));
}

lf_cotangent *lf_deposit_for(lf_deposits *deposits, lf_ref tensor) {
    int64_t place = lf_deposit_place(deposits, tensor);
    if (place >= 0)
        return &deposits->list.items[place];
    size_t count = deposits->list.count;
    if (!LF_RESERVE(deposits->list, count + 1))
        return NULL;
    if (!lf_dict_put(&deposits->places, lf_output_key(tensor.node, tensor.output), (int64_t)count))
        return NULL;
    LF_APPEND(deposits->list, (lf_cotangent){lf_node_retain(tensor.node), tensor.output});
    return &LF_LAST(deposits->list);
}

void lf_deposits_free(lf_deposits *deposits) {
    for (size_t i = 0; i < deposits->list.count; i++) {
        lf_value_unhold(deposits->list.items[i].grad, LOFT_MEMORY_GRADIENTS);
        lf_node_release(deposits->list.items[i].node);
    }
    LF_LIST_FREE(deposits->list);
    lf_dict_free(&deposits->places);
}
