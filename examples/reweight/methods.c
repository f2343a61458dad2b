/* The five ways to weight a batch. */
#include "reweight/reweight.h"

weigher make_weigher(method which, const problem *p, loft_key key) {
    weigher w = {which};
    if (which < WEIGHT_NET)
        return w;
    w.net = which == WEIGHT_NET
                ? loft_model_mlp((int64_t[]){1, 100, 1}, 3, loft_nn_relu)
                : loft_model_cifar_resnet(
                      8, 1, p->classes, LOFT_OPTIONS(loft_model_options, .no_running_stats = true));
    loft_module_init(w.net, key);
    w.adam = loft_adam(loft_module_params(w.net), 1e-3);
    return w;
}

static loft_tensor normalised(loft_tensor weights) {
    return loft_div(weights, loft_clamp(loft_sum(weights), 1e-30, 1e30));
}

/* Meta-Weight-Net sees an example's loss. The encoder sees its image, and has a vector of
 * coefficients for each label. The weights' mean is held at 1: free to lengthen the virtual step,
 * they would all rise until the sigmoid saturates. */
static loft_tensor weigh(loft_tensor x, loft_tensor each, void *user) {
    const weigher *w = user;
    loft_tensor score = w->method == WEIGHT_NET
                            ? loft_forward(w->net, loft_unsqueeze(each, 1))
                            : loft_gather(loft_forward(w->net, x), 1, loft_unsqueeze(w->labels, 1));
    return loft_mul_scalar(normalised(loft_sigmoid(loft_squeeze(score, 1))),
                           (double)loft_numel(each));
}

loft_tensor train_step(const problem *p, weigher *w, batch train, batch clean, loft_key key,
                       loft_tensor *logits) {
    const loft_reweighting *lookahead = LOFT_OPTIONS(
        loft_reweighting, .model = p->model, .optim = p->virtual_optim, .x = train.x, .y = train.y,
        .x_clean = clean.x, .y_clean = clean.y, .loss_each = p->loss_each);
    loft_dims shape = loft_shape(train.y);
    loft_tensor weights = loft_full(LOFT_F32, shape, 1);
    w->labels = train.y;
    if (w->method == RANDOM)
        weights = loft_relu(loft_normal(key, LOFT_F32, shape, 0, 1));
    else if (w->method == REN)
        weights = loft_reweight_examples(lookahead);
    else if (w->method != PLAIN)
        loft_optim_step_from(w->adam,
                             loft_reweight_grads(lookahead, weigh, w, loft_module_params(w->net)));

    *logits = loft_forward(p->model, train.x);
    loft_tensor each = p->loss_each(*logits, train.y);
    if (w->method >= WEIGHT_NET) {
        LOFT_NO_GRAD(weighing);
        weights = loft_yield(weigh(train.x, each, w));
    }
    weights = normalised(weights);
    loft_backward(loft_sum(loft_mul(weights, each)));
    loft_optim_step(p->optim);
    return weights;
}

step_report read_report(loft_tensor loss, loft_tensor right, loft_tensor rows,
                        loft_tensor weights) {
    LOFT_NO_GRAD(reporting);
    loft_tensor columns[] = {loft_cast(rows, LOFT_F64), loft_cast(weights, LOFT_F64)};
    loft_tensor parts[] = {loss, right, loft_stack(columns, 2, 1)};
    for (int i = 0; i < 3; i++)
        parts[i] = loft_cast(loft_reshape(parts[i], LOFT_DIMS(-1)), LOFT_F64);
    loft_tensor all = loft_concat(parts, 3, 0);
    step_report seen = {0};
    loft_read(all, LOFT_F64, &seen, loft_numel(all));
    return seen;
}
