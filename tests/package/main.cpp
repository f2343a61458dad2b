// A user's C++ program, on the guards of loft.hpp. The numbers are those of main.c.
#include <loft/loft.hpp>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#define EXPECT(condition) expect(condition, #condition)

static void expect(bool holds, const char *condition) {
    if (!holds) {
        std::fprintf(stderr, "main.cpp: not so: %s\n", condition);
        std::exit(1);
    }
}

static loft_tensor loss_in(loft_inner inner) {
    return loft_params_dot(loft_inner_params(inner), loft_inner_params(inner));
}

static loft::kept<loft_params> meta_gradient(loft_params model, loft_inner_mode mode) {
    loft::scope task("task");
    auto options = loft::options<loft_inner_options>();
    options.mode = mode;
    loft::inner inner(model, loft_sgd(model, 0.1), options);
    loft_inner_step(inner, loss_in(inner));
    return loft::kept(loft_params_grad(loss_in(inner), model));
}

static void adapt_and_throw(loft_module model, loft_optim sgd) {
    loft::inner outer(model, sgd);
    loft::inner nested(outer, sgd);
    loft_inner_step(nested, loss_in(nested));
    EXPECT(loft_graph_nodes() > 0);
    throw std::runtime_error("the simulator failed");
}

static void use_the_guards() {
    loft::scope program;
    const char *name = "w";
    loft_tensor start = loft_scalar(LOFT_F64, 2);
    loft_params model = loft_params_copy(loft_params_from(&name, &start, 1), LOFT_WITH_GRAD);
    std::vector<loft::kept<loft_params>> gradients(1);
    gradients[0] = meta_gradient(model, LOFT_SECOND_ORDER);
    gradients.push_back(meta_gradient(model, LOFT_FIRST_ORDER));
    EXPECT(std::abs(loft_item(loft_params_at(gradients[0], 0)) - 2.56) < 1e-12);
    EXPECT(std::abs(loft_item(loft_params_at(gradients[1], 0)) - 3.2) < 1e-12);

    loft::kept linear(loft_nn_linear(2, 2, nullptr));
    loft::kept sgd(loft_sgd(loft_module_params(linear), 0.1));
    loft::kept x(loft_full(LOFT_F32, LOFT_DIMS(1, 2), 1));
    try {
        adapt_and_throw(linear, sgd);
    } catch (const std::runtime_error &) {
        EXPECT(loft_graph_nodes() == 0);
    }
    loft::no_grad testing;
    EXPECT(loft_numel(loft_forward(linear, x)) == 2 && loft_graph_nodes() == 0);
    EXPECT(loft_scope_close(testing) == LOFT_OK);
}

int main() {
    use_the_guards();
    EXPECT(loft_error_status() == LOFT_OK && loft_memory_snapshot().handles == 0);
}
