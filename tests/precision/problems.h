/* The sweep's table: a name, the laws of the inputs x, what loft computes, and the answer. */
PROBLEM(add, "Xx", loft_add(x[0], x[1]), exactly(plus(x[0], x[1])))
PROBLEM(sub, "xX", loft_sub(x[0], x[1]), gap(x[0], x[1]))
PROBLEM(mul, "xx", loft_mul(x[0], x[1]), times(x[0], x[1]))
PROBLEM(div, "xX", loft_div(x[0], x[1]), over(x[0], x[1]))
PROBLEM(div_broadcast, "xox", loft_div(PACK(x, 2), x[2]), over(x[0], x[2]))
PROBLEM(pow, "Po", loft_pow(x[0], x[1]), exp_of(times(x[1], log_of(x[0]))))
PROBLEM(pow_of_any_exponent, "pX", loft_pow(x[0], x[1]), exp_of(times(x[1], log_of(x[0]))))
PROBLEM(neg, "x", loft_neg(x[0]), scaled(-1, x[0]))
PROBLEM(add_scalar, "x", loft_add_scalar(x[0], 1.7), plus(x[0], constant(1.7)))
PROBLEM(mul_scalar, "x", loft_mul_scalar(x[0], 1.7), scaled(1.7, x[0]))
PROBLEM(mul_by_a_tiny_scalar, "x", loft_mul_scalar(x[0], 1e-50), scaled(1e-50, x[0]))
PROBLEM(div_scalar, "x", loft_div_scalar(x[0], 1.7), over(x[0], constant(1.7)))
PROBLEM(div_by_a_huge_scalar, "x", loft_div_scalar(x[0], 1e50), over(x[0], constant(1e50)))
PROBLEM(pow_scalar, "p", loft_pow_scalar(x[0], 1.1), power_of(x[0], 1.1))
PROBLEM(negative_power, "P", loft_pow_scalar(x[0], -0.3), power_of(x[0], -0.3))
PROBLEM(square, "x", loft_square(x[0]), squared(x[0]))
PROBLEM(sqrt, "p", loft_sqrt(x[0]), sqrt_of(x[0]))
PROBLEM(exp, "X", loft_exp(x[0]), exp_of(x[0]))
PROBLEM(log, "p", loft_log(x[0]), log_of(x[0]))
PROBLEM(log1p, "p", loft_log1p(x[0]), log1p_of(x[0]))
PROBLEM(log1p_below_zero, "u", loft_log1p(loft_neg(x[0])), log1p_of(scaled(-1, x[0])))
PROBLEM(sin, "x", loft_sin(x[0]), sin_of(x[0]))
PROBLEM(cos, "x", loft_cos(x[0]), cos_of(x[0]))
PROBLEM(abs, "x", loft_abs(x[0]), abs_of(x[0]))
PROBLEM(sign, "X", loft_sign(x[0]), constant(copysignl(1, value_of(x[0]))))
PROBLEM(clamp, "X", loft_clamp(x[0], -0.5, 2), smaller(larger(x[0], constant(-0.5)), constant(2)))
PROBLEM(minimum, "Xx", loft_minimum(x[0], x[1]), smaller(x[0], x[1]))
PROBLEM(maximum, "Xx", loft_maximum(x[0], x[1]), larger(x[0], x[1]))

PROBLEM(relu, "X", loft_relu(x[0]), larger(x[0], constant(0)))
PROBLEM(leaky_relu, "x", loft_leaky_relu(x[0], 0.3), larger(x[0], scaled(0.3, x[0])))
PROBLEM(leaky_relu_of_no_slope, "X", loft_leaky_relu(x[0], 0), larger(x[0], constant(0)))
PROBLEM(elu, "X", loft_elu(x[0], 0.3), value_of(x[0]) > 0 ? x[0] : scaled(0.3, expm1_of(x[0])))
PROBLEM(gelu, "X", loft_gelu(x[0]), times(x[0], normal_cdf_of(x[0])))
PROBLEM(gelu_tanh, "X", loft_gelu_tanh(x[0]), tanh_gelu_of(x[0]))
PROBLEM(silu, "X", loft_silu(x[0]), times(x[0], sigmoid_of(x[0])))
PROBLEM(softplus, "X", loft_softplus(x[0]), softplus_of(x[0]))
PROBLEM(sigmoid, "X", loft_sigmoid(x[0]), sigmoid_of(x[0]))
PROBLEM(tanh, "X", loft_tanh(x[0]), tanh_of(x[0]))

PROBLEM(sum, "xxx", loft_sum(PACK(x, 3)), sum_of(x, 3))
PROBLEM(sum_over, "xxxX", loft_sum_over(PACK(x, 2, 2), LOFT_DIMS(0), false), plus(x[0], x[2]))
PROBLEM(mean, "xxx", loft_mean(PACK(x, 3)), scaled(1.0L / 3, sum_of(x, 3)))
PROBLEM(mean_over, "xxxX", loft_mean_over(PACK(x, 2, 2), LOFT_DIMS(1), true),
        scaled(0.5, sum_of(x, 2)))
PROBLEM(var_over, "xxxx", loft_var_over(PACK(x, 4), LOFT_DIMS(0), 1, false),
        scaled(4.0L / 3, variance_of(x, 4)))
PROBLEM(max, "XX", loft_max(PACK(x, 2)), larger(x[0], x[1]))
PROBLEM(max_over, "XXXX", loft_max_over(PACK(x, 2, 2), LOFT_DIMS(0), false), larger(x[0], x[2]))
PROBLEM(cumsum, "xxx", loft_select(loft_cumsum(PACK(x, 3), 0), 0, 2), sum_of(x, 3))
PROBLEM(scatter_add, "xxx", loft_scatter_add(PACK(x, 1), 0, LABELS(0, 0), PACK(x + 1, 2)),
        sum_of(x, 3))
PROBLEM(matmul, "xxxx", loft_matmul(PACK(x, 1, 2), PACK(x + 2, 2, 1)), dot_of(x, x + 2, 2))
PROBLEM(linear, "xxxxx", loft_linear(PACK(x, 1, 2), PACK(x + 2, 1, 2), PACK(x + 4, 1)),
        plus(dot_of(x, x + 2, 2), x[4]))
PROBLEM(conv2d, "xxxxx",
        loft_conv2d(PACK(x, 1, 2, 1, 1), PACK(x + 2, 1, 2, 1, 1), PACK(x + 4, 1), NULL),
        plus(dot_of(x, x + 2, 2), x[4]))
PROBLEM(max_pool2d, "xlll", loft_max_pool2d(PACK(x, 1, 1, 2, 2), 2, NULL), first_maximum(x, 4))
PROBLEM(avg_pool2d, "xxxx", loft_avg_pool2d(PACK(x, 1, 1, 2, 2), 2, NULL),
        scaled(0.25, sum_of(x, 4)))

PROBLEM(softmax, "Xlx", loft_softmax(PACK(x, 3), 0), exp_of(log_softmax_of(x, 3, 0)))
PROBLEM(softmax_of_columns, "llxl", loft_softmax(PACK(x, 2, 2), 0),
        exp_of(log_softmax_of((jet[]){x[0], x[2]}, 2, 0)))
PROBLEM(log_softmax, "Xlx", loft_log_softmax(PACK(x, 3), 0), log_softmax_of(x, 3, 0))
PROBLEM(logsumexp_over, "llx", loft_logsumexp_over(PACK(x, 3), LOFT_ALL_AXES, false),
        logsumexp_of(x, 3))

PROBLEM(norm, "xxx", loft_norm(PACK(x, 3)), norm_of(x, 3))
PROBLEM(norm_over, "xxxx", loft_norm_over(PACK(x, 2, 2), LOFT_DIMS(0), false),
        norm_of((jet[]){x[0], x[2]}, 2))
PROBLEM(squared_norm, "xo", loft_square(loft_norm(PACK(x, 2))), squared(norm_of(x, 2)))
PROBLEM(cdist, "xxxx", loft_cdist(PACK(x, 1, 2), PACK(x + 2, 1, 2)),
        norm_of((jet[]){gap(x[0], x[2]), gap(x[1], x[3])}, 2))
PROBLEM(cosine_similarity, "xxxx", loft_cosine_similarity(PACK(x, 2), PACK(x + 2, 2), 0),
        cosine_of(x, x + 2, 2))
PROBLEM(params_norm, "xxx", loft_params_norm(table_of_three(x)), norm_of(x, 3))
PROBLEM(clip_norm, "xxx", loft_params_at(loft_params_clip_norm(table_of_three(x), 0.3), 0),
        clipped(x, 3, 0.3))

PROBLEM(batch_norm, "xxxxoo", loft_batch_norm(PACK(x, 4, 1), PACK(x + 4, 1), PACK(x + 5, 1), 1e-5),
        plus(times(standardised(x, 4, 1e-5), x[4]), x[5]))
PROBLEM(batch_norm_without_eps, "xxxx",
        loft_batch_norm_measuring(PACK(x, 4, 1), LOFT_NONE, LOFT_NONE, 0, (loft_tensor[2]){0}),
        standardised(x, 4, 0))
PROBLEM(layer_norm, "xxxx", loft_forward(loft_nn_layer_norm(4, NULL), PACK(x, 1, 4)),
        standardised(x, 4, 1e-5))
PROBLEM(layer_norm_without_eps, "xxxxoo",
        loft_layer_norm(PACK(x, 4), loft_expand(x[4], LOFT_DIMS(4)),
                        loft_expand(x[5], LOFT_DIMS(4)), 0),
        plus(times(standardised(x, 4, 0), x[4]), x[5]))
PROBLEM(rms_norm, "xxxooo", loft_rms_norm(PACK(x, 3), PACK(x + 3, 3), 1e-5),
        times(over(x[0], sqrt_of(plus(scaled(1.0L / 3, dot_of(x, x, 3)), constant(1e-5)))), x[3]))
PROBLEM(group_norm, "xxxx", loft_group_norm(PACK(x, 1, 2, 2), 1, LOFT_NONE, LOFT_NONE, 1e-5),
        standardised(x, 4, 1e-5))
PROBLEM(instance_norm, "xxxx", loft_forward(loft_nn_instance_norm(1, NULL), PACK(x, 1, 1, 2, 2)),
        standardised(x, 4, 1e-5))

PROBLEM(cross_entropy, "Xlx", loft_cross_entropy(PACK(x, 1, 3), LABELS(0)),
        scaled(-1, log_softmax_of(x, 3, 0)))
PROBLEM(soft_labels, "xlluuu", loft_cross_entropy_each(PACK(x, 1, 3), PACK(x + 3, 1, 3)),
        soft_loss(x, x + 3, 3))
PROBLEM(smoothed_and_weighted, "xlluuu", smoothed_loss(PACK(x, 1, 3), PACK(x + 3, 3)),
        soft_loss(x,
                  (jet[]){scaled(0.75 + 0.25 / 3, x[3]), scaled(0.25 / 3, x[4]),
                          scaled(0.25 / 3, x[5])},
                  3))
PROBLEM(mse, "xxxx", loft_mse(PACK(x, 2), PACK(x + 2, 2)),
        scaled(0.5, plus(squared(gap(x[0], x[2])), squared(gap(x[1], x[3])))))
PROBLEM(mse_each, "xx", loft_mse_each(PACK(x, 1, 1), PACK(x + 1, 1, 1)), squared(gap(x[0], x[1])))
PROBLEM(l1, "xx", loft_l1(PACK(x, 1), PACK(x + 1, 1)), abs_of(gap(x[0], x[1])))
PROBLEM(l1_each, "xx", loft_l1_each(PACK(x, 1), PACK(x + 1, 1)), abs_of(gap(x[0], x[1])))
PROBLEM(huber, "xx", loft_huber(PACK(x, 1), PACK(x + 1, 1), 0.8), huber_of(gap(x[0], x[1]), 0.8))
PROBLEM(huber_each, "xx", loft_huber_each(PACK(x, 1), PACK(x + 1, 1), 1e10),
        huber_of(gap(x[0], x[1]), 1e10))
PROBLEM(bce_with_logits, "Xu", loft_bce_with_logits(PACK(x, 1), PACK(x + 1, 1)), bce_of(x[0], x[1]))
PROBLEM(bce_with_logits_each, "Xu", loft_bce_with_logits_each(PACK(x, 1), PACK(x + 1, 1)),
        bce_of(x[0], x[1]))
PROBLEM(kl_div, "xp", loft_kl_div(PACK(x, 1), PACK(x + 1, 1)),
        times(x[1], minus(log_of(x[1]), x[0])))
PROBLEM(kl_div_each, "lu", loft_kl_div_each(PACK(x, 1), PACK(x + 1, 1)),
        times(x[1], minus(log_of(x[1]), x[0])))

PROBLEM(rotary, "xxoo", loft_rotary(PACK(x, 2), x[2], x[3]),
        minus(times(x[0], x[2]), times(x[1], x[3])))
PROBLEM(attend, "ooooo", loft_attend(PACK(x, 1, 1), PACK(x + 1, 2, 1), PACK(x + 3, 2, 1), NULL),
        mixture((jet[]){times(x[0], x[1]), times(x[0], x[2])}, x + 3, 2))
PROBLEM(attend_by_mask, "Xlxooo", attend_by_mask(PACK(x, 3), PACK(x + 3, 3, 1)),
        mixture(x, x + 3, 3))
PROBLEM(linear_cross_entropy, "Xlx",
        loft_linear_cross_entropy_each(loft_full(LOFT_F32, LOFT_DIMS(1, 1), 0),
                                       loft_full(LOFT_F32, LOFT_DIMS(3, 1), 1), PACK(x, 3),
                                       LABELS(0), -100),
        scaled(-1, log_softmax_of(x, 3, 0)))

PROBLEM(rsqrt, "P", loft_rsqrt(x[0]), power_of(x[0], -0.5))
PROBLEM(erf, "X", loft_erf(x[0]), erf_of(x[0]))
PROBLEM(floor, "X", loft_floor(x[0]), constant(floorl(value_of(x[0]))))
PROBLEM(std_over, "xxxx", loft_std_over(PACK(x, 4), LOFT_DIMS(0), 1, false),
        sqrt_of(scaled(4.0L / 3, variance_of(x, 4))))
PROBLEM(min, "XX", loft_min(PACK(x, 2)), smaller(x[0], x[1]))
PROBLEM(min_over, "XXXX", loft_min_over(PACK(x, 2, 2), LOFT_DIMS(0), false), smaller(x[0], x[2]))
PROBLEM(solve, "oooxx", loft_solve(upper_triangle(x), PACK(x + 3, 2)),
        over(minus(x[3], times(x[1], over(x[4], x[2]))), x[0]))
PROBLEM(conv1d, "xxxxx", loft_conv1d(PACK(x, 1, 1, 2), PACK(x + 2, 1, 1, 2), PACK(x + 4, 1), NULL),
        plus(dot_of(x, x + 2, 2), x[4]))
PROBLEM(conv_transpose1d, "xxxxx",
        loft_conv_transpose1d(PACK(x, 1, 2, 1), PACK(x + 2, 2, 1, 1), PACK(x + 4, 1), NULL),
        plus(dot_of(x, x + 2, 2), x[4]))
PROBLEM(conv_transpose2d, "xxxxx",
        loft_conv_transpose2d(PACK(x, 1, 2, 1, 1), PACK(x + 2, 2, 1, 1, 1), PACK(x + 4, 1), NULL),
        plus(dot_of(x, x + 2, 2), x[4]))
PROBLEM(avg_pool1d, "xx", loft_avg_pool1d(PACK(x, 1, 1, 2), 2, NULL), scaled(0.5, sum_of(x, 2)))
PROBLEM(adaptive_avg_pool, "xxxxx", loft_adaptive_avg_pool(PACK(x, 1, 1, 5), LOFT_DIMS(2)),
        scaled(1.0L / 3, sum_of(x, 3)))
PROBLEM(resize, "xxx", loft_resize(PACK(x, 1, 1, 3), LOFT_DIMS(2), &bilinear),
        between(x[0], x[1], constant(0.25)))
PROBLEM(upsample, "xxx", loft_upsample(PACK(x, 1, 1, 3), 0.7, &bilinear),
        between(x[0], x[1], constant(0.5L / 0.7 - 0.5L)))
PROBLEM(grid_sample, "xxxxoo",
        loft_grid_sample(PACK(x, 1, 1, 2, 2), loft_mul_scalar(PACK(x + 4, 1, 1, 1, 2), 0.125),
                         NULL),
        between(between(x[0], x[1], share_of(x[4])), between(x[2], x[3], share_of(x[4])),
                share_of(x[5])))
PROBLEM(affine_grid, "xxxooo", loft_affine_grid(PACK(x, 1, 2, 3), 2, 3, false),
        plus(plus(scaled(-2.0L / 3, x[0]), scaled(-0.5, x[1])), x[2]))
