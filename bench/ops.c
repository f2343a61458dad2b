/* loft-bench-ops NAME: times one op of op_rows.h on one thread, and prints a line of JSON. */
#include "loft/loft.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static const double SECONDS = 0.02; /* for each timing */

/* Most have 262,144 elements, as does the set of differences between the rows of a and b. */
static loft_tensor x, y, p, r, c, m, a, b, i, k, v, w, g;

static loft_tensor normal(uint64_t seed, loft_dims shape) {
    return loft_normal(loft_key_from(seed), LOFT_F32, shape, 0, 1);
}

static loft_tensor below_512(uint64_t seed, loft_dims shape) {
    return loft_cast(loft_uniform(loft_key_from(seed), LOFT_F64, shape, 0, 512), LOFT_I64);
}

static void draw_operands(void) {
    loft_dims square = LOFT_DIMS(512, 512);
    x = normal(0, square);
    y = normal(1, square);
    p = loft_uniform(loft_key_from(2), LOFT_F32, square, 0.5, 2);
    r = normal(3, LOFT_DIMS(512));
    c = normal(4, LOFT_DIMS(512, 1));
    m = loft_less(x, y);
    a = normal(5, LOFT_DIMS(64, 64));
    b = normal(6, LOFT_DIMS(64, 64));
    i = below_512(7, square);
    k = below_512(8, LOFT_DIMS(512));
    v = loft_permute(normal(9, LOFT_DIMS(16, 32, 32, 16)), LOFT_DIMS(0, 3, 1, 2));
    w = loft_permute(normal(10, LOFT_DIMS(3, 3, 16, 16)), LOFT_DIMS(3, 2, 0, 1));
    g = loft_uniform(loft_key_from(12), LOFT_F32, LOFT_DIMS(128, 32, 32, 2), -1, 1);
}

typedef struct timed {
    const char *name, *letters;
    loft_tensor output, seed, inputs[3];
    int input_count;
} timed;

/* Also sets the op's letters, which stay null if there is no such op. */
static void forward(timed *op) {
#define OP(its_name, its_letters, expression)                                                      \
    if (!strcmp(op->name, its_name))                                                               \
        *op = (timed){its_name, its_letters, expression};
#include "op_rows.h"
}

static void backward(timed *op) {
    loft_tensor grads[3];
    loft_grad_with(op->output, op->inputs, op->input_count, grads,
                   LOFT_OPTIONS(loft_grad_options, .seed = op->seed));
}

static void record(timed *op) {
    loft_tensor *const operands[] = {&x, &y, &p, &r, &c, &a, &b, &v, &w, &g}, inputs[3];
    const char *names = "xyprcabvwg";
    int count = (int)strlen(op->letters);
    for (int n = 0; n < count; n++) {
        loft_tensor *operand = operands[strchr(names, op->letters[n]) - names];
        *operand = loft_watch(*operand);
        inputs[n] = *operand;
    }
    forward(op);
    op->input_count = count;
    memcpy(op->inputs, inputs, (size_t)count * sizeof *inputs);
    /* The sum has the output's memory order. */
    loft_tensor noise = loft_cast(normal(11, loft_shape(op->output)), loft_dtype_of(op->output));
    op->seed = loft_add(loft_detach(op->output), noise);
}

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double least_microseconds(void (*run)(timed *op), timed *op) {
    double least = INFINITY, total = 0;
    for (int runs = 0; runs < 3 || total < SECONDS; runs++) {
        double start = thread_seconds();
        {
            LOFT_SCOPE(once);
            run(op);
        }
        double seconds = thread_seconds() - start;
        least = fmin(least, seconds);
        total += seconds;
    }
    return 1e6 * least;
}

int main(int argc, char **argv) {
    loft_set_threads(1);
    LOFT_SCOPE(program);
    draw_operands();
    timed op = {argc == 2 ? argv[1] : ""};
    double ahead = least_microseconds(forward, &op);
    if (!op.letters) {
        fputs("loft-bench-ops: it needs the name of one op in op_rows.h\n", stderr);
        return 2;
    }
    printf("{\"operands\": \"%s\", \"us\": [%.1f", op.letters, ahead);
    if (*op.letters) {
        record(&op);
        printf(", %.1f", least_microseconds(backward, &op));
    }
    puts("]}");
    return loft_error_status() != LOFT_OK;
}
