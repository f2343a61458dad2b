/* loft_reweight_grads against the loop that it stands for. */
#include "meta/cases.h"

static loft_tensor weigh(loft_tensor x, loft_tensor each, void *gain) {
    (void)x;
    return loft_sigmoid(loft_mul(*(loft_tensor *)gain, each));
}

static loft_reweighting make_problem(loft_tensor x) {
    loft_module model = seeded(loft_model_cifar_resnet(8, 1, 3, NULL), 1);
    return (loft_reweighting){
        sizeof(loft_reweighting), model,          loft_sgd(LOFT_NO_PARAMS, 0.5), x, LABELS(0, 1, 2),
        randn(2, loft_shape(x)),  LABELS(2, 1, 0)};
}

static loft_tensor by_hand(const loft_reweighting *p, loft_tensor gain) {
    LOFT_INNER_WITH(inner, p->model, p->optim, .start = LOFT_START_DETACHED);
    loft_tensor each = loft_cross_entropy_each(loft_inner_forward(inner, p->x), p->y);
    loft_inner_step(inner, loft_mean(loft_mul(weigh(p->x, loft_detach(each), &gain), each)));
    loft_tensor clean = loft_cross_entropy(loft_inner_forward(inner, p->x_clean), p->y_clean);
    return loft_yield(loft_grad(clean, gain));
}

static const struct {
    const char *name;
    bool augments;
} uses[] = {{"in the weights alone", false}, {"in the examples too", true}};

ROW_TEST(the_gradient_is_that_of_the_plain_loop, uses) {
    LOFT_SCOPE(scope);
    loft_tensor gain = loft_parameter(scalar(0.7)), x = randn(1, LOFT_DIMS(3, 1, 8, 8));
    loft_reweighting p = make_problem(row->augments ? loft_sin(loft_mul(gain, x)) : x);
    loft_params got = loft_reweight_grads(&p, weigh, &gain, table_of_one("gain", gain));
    p.x = row->augments ? loft_sin(loft_mul(gain, x)) : x;
    EXPECT_CLOSE(loft_params_at(got, 0), by_hand(&p, gain), 1e-12);
}
END_TEST

START_TEST(it_saves_less_than_the_plain_loop) {
    LOFT_SCOPE(scope);
    loft_tensor gain = loft_parameter(scalar(0.7));
    loft_reweighting p = make_problem(randn(1, LOFT_DIMS(3, 1, 64, 64)));
    loft_memory_reset_peak();
    by_hand(&p, gain);
    int64_t plain = loft_memory_snapshot().live.peak_bytes;
    loft_memory_reset_peak();
    loft_reweight_grads(&p, weigh, &gain, table_of_one("gain", gain));
    ck_assert_int_lt(loft_memory_snapshot().live.peak_bytes, plain * 3 / 4);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, the_gradient_is_that_of_the_plain_loop);
    tcase_add_test(tests, it_saves_less_than_the_plain_loop);
}
