/* The model of how labels go wrong. An example's true class t has the chance p(t | x) that held-out
 * models give it, and its label is then g with the chance T(g | t). The fit makes the data's
 * labels, and the clean set's true classes, as likely as it can. Bayes's rule then gives the
 * verdict. */
#include "reweight/own/own.h"

#include <math.h>

enum {
    FITTING_STEPS = 150,
    MOST_FITTED = 1 << 21 /* elements of the data's predictions; a larger set is sampled */
};

#define SLIP_SPREAD 0.5 /* how far a pair of classes' log-chance is expected from the usual */
#define BIAS_SPREAD 0.3

typedef struct noise_model {
    loft_tensor sharpness, bias; /* p = softmax(exp(sharpness) log q + bias), for held-out q */
    loft_tensor right, slips;    /* T's logits [given, true] are right I + slips */
} noise_model;

static loft_tensor identity(int64_t size, loft_dtype dtype) {
    return loft_one_hot(loft_arange(size), size, dtype);
}

loft_tensor even_noise(int64_t classes, double share) {
    double odds = (1 - share) / share * (double)(classes - 1);
    return loft_log_softmax(loft_mul_scalar(identity(classes, LOFT_F32), log(odds)), 0);
}

/* Each class gets one more example, which has even noise. */
loft_tensor noise_by_clean_set(const study *s, loft_tensor held_out, loft_tensor even) {
    loft_tensor predicted = loft_exp(loft_slice(held_out, 0, s->N, s->N + s->M, 1));
    loft_tensor truth =
        loft_one_hot(loft_slice(s->labels, 0, s->N, s->N + s->M, 1), s->K, LOFT_F32);
    loft_tensor counts =
        loft_add(loft_matmul(loft_transpose(predicted, 0, 1), truth), loft_exp(even));
    return loft_log_softmax(loft_log(counts), 0);
}

static loft_tensor log_chances(const noise_model *m) {
    loft_tensor diagonal = loft_mul(m->right, identity(loft_size(m->slips, 0), LOFT_F32));
    return loft_log_softmax(loft_add(diagonal, m->slips), 0);
}

static loft_tensor calibrated(const noise_model *m, loft_tensor held_out) {
    return loft_log_softmax(loft_add(loft_mul(held_out, loft_exp(m->sharpness)), m->bias), 1);
}

/* [rows, K]: log p(t, label | x). */
static loft_tensor log_joint(const noise_model *m, loft_tensor held_out, loft_tensor labels) {
    return loft_add(calibrated(m, held_out), loft_index_select(log_chances(m), 0, labels));
}

typedef struct evidence {
    loft_tensor held_out, labels;
} evidence;

static evidence rows_of(const study *s, loft_tensor held_out, int64_t first, int64_t end,
                        int64_t step) {
    return (evidence){loft_slice(held_out, 0, first, end, step),
                      loft_slice(s->labels, 0, first, end, step)};
}

static loft_tensor log_likelihood(const noise_model *m, evidence data, evidence clean) {
    loft_tensor joint = log_joint(m, data.held_out, data.labels);
    loft_tensor sum = loft_sum(loft_logsumexp_over(joint, LOFT_DIMS(1), false));
    if (loft_numel(clean.labels) <= 0)
        return sum;
    return loft_sub(sum,
                    loft_sum(loft_cross_entropy_each(calibrated(m, clean.held_out), clean.labels)));
}

/* Slips have heavy tails: most pairs of classes are confused alike, and a few much more often. The
 * other terms keep a handful of examples from giving certainty. */
static loft_tensor log_prior(const noise_model *m, double usual_right) {
    loft_tensor slips = loft_log1p(loft_square(loft_div_scalar(m->slips, SLIP_SPREAD)));
    loft_tensor squares[] = {loft_div_scalar(m->bias, BIAS_SPREAD),
                             loft_mul_scalar(m->sharpness, 2),
                             loft_add_scalar(m->right, -usual_right)};
    return loft_mul_scalar(loft_add(loft_sum(loft_square(loft_concat(squares, 3, 0))),
                                    loft_mul_scalar(loft_sum(slips), 4)),
                           -0.5);
}

static verdict judge(const noise_model *m, evidence data, int64_t classes) {
    loft_tensor joint = log_joint(m, data.held_out, data.labels), wide = loft_cast(joint, LOFT_F64);
    loft_tensor is_given = loft_one_hot(data.labels, classes, LOFT_F64);
    loft_tensor given = loft_sum_over(loft_mul(wide, is_given), LOFT_DIMS(1), false);
    loft_tensor others = loft_sub(wide, loft_mul_scalar(is_given, 1e30));
    loft_tensor agrees = loft_equal(loft_argmax(data.held_out, 1), data.labels);
    return (verdict){loft_softmax(joint, 1),
                     loft_sub(given, loft_logsumexp_over(others, LOFT_DIMS(1), false)),
                     100 * loft_item(loft_mean(loft_cast(agrees, LOFT_F64)))};
}

noise_fit fit_noise(const study *s, loft_tensor held_out) {
    LOFT_SCOPE(fitting);
    double usual_right = log(9 * (double)(s->K - 1)); /* a tenth of the labels wrong */
    noise_model m = {loft_parameter(loft_full(LOFT_F32, LOFT_DIMS(1), 0)),
                     loft_parameter(loft_full(LOFT_F32, LOFT_DIMS(s->K), 0)),
                     loft_parameter(loft_full(LOFT_F32, LOFT_DIMS(1), usual_right)),
                     loft_parameter(loft_full(LOFT_F32, LOFT_DIMS(s->K, s->K), 0))};
    loft_optim adam =
        loft_adam(loft_params_from((const char *[]){"sharpness", "bias", "right", "slips"},
                                   (loft_tensor[]){m.sharpness, m.bias, m.right, m.slips}, 4),
                  0.2);
    loft_optim_set_schedule(
        adam, LOFT_OPTIONS(loft_schedule, .decay = LOFT_DECAY_COSINE, .period = FITTING_STEPS));
    evidence sample = rows_of(s, held_out, 0, s->N, s->N * s->K / MOST_FITTED + 1);
    evidence clean = rows_of(s, held_out, s->N, s->N + s->M, 1);
    for (int step = 0; step < FITTING_STEPS && !loft_error_status(); step++) {
        LOFT_SCOPE(iteration);
        loft_mark_iteration(loft_device_of(held_out));
        loft_backward(
            loft_neg(loft_add(log_likelihood(&m, sample, clean), log_prior(&m, usual_right))));
        loft_optim_step(adam);
    }
    double count = (double)(loft_numel(sample.labels) + s->M);
    noise_fit fit = {log_chances(&m), loft_item(log_likelihood(&m, sample, clean)) / count,
                     judge(&m, rows_of(s, held_out, 0, s->N, 1), s->K)};
    fit.log_chances = loft_yield(loft_detach(fit.log_chances));
    fit.verdict.posterior = loft_yield(loft_detach(fit.verdict.posterior));
    fit.verdict.odds = loft_yield(loft_detach(fit.verdict.odds));
    return fit;
}
