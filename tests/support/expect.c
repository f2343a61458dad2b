#include "support/expect.h"

loft_device tested_device(void) {
    static loft_device device;
    const char *name = getenv("LOFT_TEST_DEVICE");
    return device = name && !device.id ? loft_device_open(name) : device;
}

loft_tensor scalar(double value) {
    return loft_scalar(LOFT_F64, value);
}

loft_tensor randn(uint64_t seed, loft_dims shape) {
    return loft_normal(loft_key_from(seed), LOFT_F64, shape, 0, 1);
}

loft_params table_of_one(const char *name, loft_tensor x) {
    return loft_params_from(&name, &x, 1);
}

loft_module seeded(loft_module module, uint64_t seed) {
    loft_module_cast(module, LOFT_F64);
    loft_module_init(module, loft_key_from(seed));
    return module;
}

loft_tensor grad_of(loft_tensor output, loft_tensor input) {
    loft_tensor grad;
    loft_grad_with(output, &input, 1, &grad, LOFT_OPTIONS(loft_grad_options, .create_graph = true));
    return grad;
}

double distance(loft_tensor got, loft_tensor want) {
    loft_dims shape = loft_shape(got), wanted = loft_shape(want);
    if (loft_error_status() || shape.count != wanted.count ||
        memcmp(shape.at, wanted.at, sizeof shape.at) != 0)
        return INFINITY;
    int64_t count = loft_numel(got);
    double *x = calloc((size_t)(2 * count + 1), sizeof *x), *y = x + count, worst = 0;
    if (loft_read(got, LOFT_F64, x, count) || loft_read(want, LOFT_F64, y, count))
        worst = INFINITY;
    for (int64_t i = 0; i < count; i++) {
        double error = x[i] == y[i] ? 0 : fabs(x[i] - y[i]) / fmax(1, fabs(y[i]));
        worst = isnan(error) ? INFINITY : fmax(worst, error);
    }
    free(x);
    return worst;
}

double table_distance(loft_params got, loft_params want) {
    int count = loft_params_count(want);
    if (count < 1 || loft_params_count(got) != count)
        return INFINITY;
    double worst = 0;
    for (int i = 0; i < count && !loft_error_status(); i++) {
        if (strcmp(loft_params_name(got, i), loft_params_name(want, i)) != 0)
            return INFINITY;
        LOFT_SCOPE(entry);
        worst = fmax(worst, distance(loft_params_at(got, i), loft_params_at(want, i)));
    }
    return loft_error_status() ? INFINITY : worst;
}

const char *pending_message(void) {
    static char text[800];
    const loft_error *error = loft_last_error();
    snprintf(text, sizeof text, "%s: %s", error ? error->function : "no error",
             error ? error->message : "");
    return text;
}

void expect_error_at(loft_status status, const char *text, const char *file, int line) {
    loft_synchronize(tested_device());
    ck_assert_msg(loft_error_status() == status && strstr(pending_message(), text),
                  "%s:%d: wanted status %d with \"%s\", got %d: %s", file, line, status, text,
                  loft_error_status(), pending_message());
    loft_clear_error();
}

void expect_close_at(loft_tensor got, loft_tensor want, double tolerance, const char *what,
                     const char *file, int line) {
    double error = distance(got, want);
    if (!(error <= tolerance)) {
        loft_print(got, stderr);
        loft_print(want, stderr);
    }
    ck_assert_msg(error <= tolerance, "%s:%d: %s is off by %g (%s)", file, line, what, error,
                  pending_message());
}

static void print_table(const char *title, loft_params table) {
    for (int i = 0; i < loft_params_count(table) && !loft_error_status(); i++) {
        fprintf(stderr, "%s \"%s\": ", title, loft_params_name(table, i));
        loft_print(loft_params_at(table, i), stderr);
    }
}

void expect_tables_at(loft_params got, loft_params want, double tolerance, const char *what,
                      const char *file, int line) {
    double error = table_distance(got, want);
    if (!(error <= tolerance)) {
        print_table("got", got);
        print_table("wanted", want);
    }
    ck_assert_msg(error <= tolerance, "%s:%d: %s is off by %g, with %d entries for %d (%s)", file,
                  line, what, error, loft_params_count(got), loft_params_count(want),
                  pending_message());
}

const char *text_of(FILE *stream) {
    static char text[1 << 17];
    ck_assert_ptr_nonnull(stream);
    rewind(stream);
    text[fread(text, 1, sizeof text - 1, stream)] = '\0';
    fclose(stream);
    return text;
}
