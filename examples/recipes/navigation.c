/* MAML with a policy gradient, on 2-D navigation. A point must reach a goal that it knows only by
 * its rewards. The simulator is plain C, and runs between the steps of the context. */
#include <loft/loft.h>

#include <math.h>
#include <stdio.h>

enum {
    WALKS = 20,
    HORIZON = 15
};

#define NOISE 0.5 /* the policy's deviation */
#define SPEED 0.1

typedef struct agent {
    loft_module policy;
    loft_optim sgd;
} agent;

/* Moves the point, and returns its reward. */
static float simulate(float *place, const float *action, const double *goal) {
    for (int axis = 0; axis < 2; axis++)
        place[axis] += (float)SPEED * fminf(fmaxf(action[axis], -1), 1);
    return -(float)hypot(place[0] - goal[0], place[1] - goal[1]);
}

/* Walks with the fast weights. Returns REINFORCE's loss, and sets the mean distance at the end. */
static loft_tensor explore(loft_inner inner, const double *goal, loft_key key, double *distance) {
    LOFT_SCOPE(walks);
    float places[WALKS][2] = {{0}}, moves[WALKS][2] = {{0}}, rewards[HORIZON][WALKS];
    loft_tensor surprises[HORIZON]; /* each action's negative log-probability */
    for (int t = 0; t < HORIZON; t++) {
        loft_tensor mean =
            loft_inner_forward(inner, loft_from_data(LOFT_F32, LOFT_DIMS(WALKS, 2), places));
        loft_tensor noise =
            loft_normal(loft_key_fold(key, (uint64_t)t), LOFT_F32, LOFT_DIMS(WALKS, 2), 0, NOISE);
        loft_tensor action = loft_detach(loft_add(mean, noise));
        surprises[t] = loft_div_scalar(loft_mse_each(mean, action), NOISE * NOISE);
        loft_read(action, LOFT_F32, moves, loft_numel(action));
        for (int walk = 0; walk < WALKS; walk++)
            rewards[t][walk] = simulate(places[walk], moves[walk], goal);
    }
    loft_tensor all = loft_from_data(LOFT_F32, LOFT_DIMS(HORIZON, WALKS), rewards);
    loft_tensor to_come = loft_flip(loft_cumsum(loft_flip(all, 0), 0), 0);
    loft_tensor advantage = loft_sub(to_come, loft_mean_over(to_come, LOFT_DIMS(1), true));
    advantage = loft_div(advantage, loft_sqrt(loft_mean(loft_square(advantage))));
    *distance = -loft_item(loft_mean(loft_select(all, 0, -1)));
    return loft_yield(loft_mean(loft_mul(advantage, loft_stack(surprises, HORIZON, 0))));
}

/* Returns the distances from the goal before and after one step. */
static loft_tensor adapt_to_goal(loft_task *task, void *user) {
    const agent *a = user;
    loft_key key = loft_task_key(task);
    double goal[] = {loft_key_uniform(loft_key_fold(key, 0)) - 0.5,
                     loft_key_uniform(loft_key_fold(key, 1)) - 0.5},
           distances[2];
    LOFT_INNER(inner, a->policy, a->sgd);
    loft_inner_step(inner, explore(inner, goal, loft_key_fold(key, 2), &distances[0]));
    loft_backward(explore(inner, goal, loft_key_fold(key, 3), &distances[1]));
    return loft_yield(loft_from_data(LOFT_F64, LOFT_DIMS(2), distances));
}

int main(void) {
    LOFT_SCOPE(program);
    agent a = {.policy = loft_model_mlp((int64_t[]){2, 32, 2}, 3, loft_nn_tanh)};
    loft_module_init(a.policy, loft_key_from(1));
    a.sgd = loft_sgd(loft_module_params(a.policy), 0.3);
    loft_optim adam = loft_adam(loft_module_params(a.policy), 0.01);
    loft_optim_set(adam, NULL, "refuse_nonfinite", 1);

    for (int i = 0; i <= 100 && !loft_error_status(); i++) {
        LOFT_SCOPE(iteration);
        loft_tensor distances = loft_run_tasks(LOFT_OPTIONS(
            loft_batch, .run = adapt_to_goal, .user = &a, .count = 20, .average = true));
        loft_optim_step(adam);
        double mean[2];
        if (i % 25 == 0 && !loft_error_status() &&
            !loft_read(loft_mean_over(distances, LOFT_DIMS(0), false), LOFT_F64, mean, 2))
            printf("iteration %3d: ends %.3f from a new goal, and after one step %.3f\n", i,
                   mean[0], mean[1]);
    }
    return loft_error_status() != LOFT_OK;
}
