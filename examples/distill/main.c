/* loft-distill: learns ten images, one for each class, that teach a new network Fashion-MNIST. */
#include "common/demo.h"
#include "common/progress.h"
#include "loft/data.h"

#include <png.h>

enum {
    HIDDEN = 64,
    BATCH = 1000,
    ZOOM = 3
};

typedef struct distilling {
    demo demo;
    labelled train, test;
    labelled lesson; /* the ten images */
    loft_module student;
    loft_optim sgd;
} distilling;

static loft_tensor take_step(loft_inner inner, int64_t index, void *user) {
    (void)index;
    const labelled *lesson = user;
    loft_inner_step(inner,
                    loft_cross_entropy(loft_inner_forward(inner, lesson->pixels), lesson->labels));
    return LOFT_NONE;
}

static void teach(distilling *d, loft_inner inner) {
    loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, .step = take_step, .user = &d->lesson,
                                          .steps = d->demo.steps, .states = d->demo.states));
}

/* Every iteration has a new student, so the images cannot fit one start. */
static void learn(distilling *d) {
    loft_optim adam =
        loft_adam(loft_params_from((const char *[]){"images"}, &d->lesson.pixels, 1), 0.02);
    loft_optim_set_schedule(adam, LOFT_OPTIONS(loft_schedule, .decay = LOFT_DECAY_COSINE,
                                               .period = d->demo.iterations + 1));
    loft_optim_set(adam, NULL, "refuse_nonfinite", 1);
    static progress log;
    progress_start(&log, d->demo.iterations, true);
    for (int64_t i = 0; i < d->demo.iterations && !loft_error_status(); i++) {
        loft_key key = loft_key_fold(d->demo.key, (uint64_t)i);
        loft_module_init(d->student, key);
        LOFT_INNER_WITH(inner, d->student, d->sgd, .start = LOFT_START_DETACHED);
        teach(d, inner);
        labelled real = random_rows(d->train, key, d->demo.quick ? BATCH / 10 : BATCH);
        loft_tensor loss = loft_cross_entropy(loft_inner_forward(inner, real.pixels), real.labels);
        loft_backward(loss);
        loft_optim_step(adam);
        progress_step(&log, loft_item(loss), accuracy_on(inner, real));
    }
}

/* The mean over students that the learning has not seen. */
static void test(distilling *d, const char *name) {
    int students = d->demo.quick ? 1 : 10;
    double sum = 0;
    for (int i = 0; i < students; i++) {
        loft_module_init(d->student, loft_key_fold(d->demo.key, UINT64_MAX - (uint64_t)i));
        LOFT_INNER_WITH(inner, d->student, d->sgd, .mode = LOFT_ADAPT_ONLY);
        teach(d, inner);
        sum += accuracy_on(inner, d->test);
    }
    if (!loft_error_status())
        printf("%-13s test accuracy %.2f%%\n", name, sum / students);
}

/* A write_fn for the images, side by side. Grey is 0, and white is three times their RMS. */
static void write_images(FILE *file, const void *contents) {
    enum {
        CELL = FASHION_SIDE + 2,
        HEIGHT = CELL * ZOOM,
        WIDTH = FASHION_CLASSES * HEIGHT
    };
    loft_tensor x = *(const loft_tensor *)contents;
    x = loft_div(x, loft_mul_scalar(loft_sqrt(loft_mean(loft_square(x))), 3));
    x = loft_reshape(loft_clamp(x, -1, 1), LOFT_DIMS(-1, FASHION_SIDE, 1, FASHION_SIDE, 1));
    x = loft_permute(loft_pad(loft_pad(x, 1, 1, 1, 1), 3, 1, 1, 1), LOFT_DIMS(1, 2, 0, 3, 4));
    x = loft_expand(loft_add_scalar(x, 1), LOFT_DIMS(-1, ZOOM, -1, -1, ZOOM));
    static float levels[HEIGHT * WIDTH];
    static png_byte bytes[HEIGHT * WIDTH];
    loft_read(x, LOFT_F32, levels, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = levels[i] > 0 ? (png_byte)(127.5F * levels[i]) : 0;
    png_image png = {
        .version = PNG_IMAGE_VERSION, .width = WIDTH, .height = HEIGHT, .format = PNG_FORMAT_GRAY};
    if (!png_image_write_to_stdio(&png, file, 0, bytes, 0, NULL))
        loft_fail(LOFT_ERROR_IO, "loft-distill", "cannot write the picture: %s", png.message);
}

int main(int argc, char **argv) {
    distilling d = {start_demo("loft-distill", "Distils Fashion-MNIST into ten images.",
                               (demo){.iterations = 1000, .steps = 100, .states = 16},
                               (demo){.iterations = 20, .steps = 10, .states = 3}, argc, argv)};
    LOFT_SCOPE(program);
    d.train = load_fashion(d.demo.data, "train", 1);
    d.test = load_fashion(d.demo.data, "t10k", 1);
    d.student =
        loft_model_mlp((int64_t[]){FASHION_PIXELS, HIDDEN, FASHION_CLASSES}, 3, loft_nn_tanh);
    d.sgd = loft_sgd(loft_module_params(d.student), 0.01);
    loft_optim_set(d.sgd, NULL, "momentum", 0.9);
    d.lesson.labels = loft_arange(FASHION_CLASSES);

    loft_tensor members = /* [classes, N] */
        loft_transpose(loft_one_hot(d.train.labels, FASHION_CLASSES, LOFT_F32), 0, 1);
    d.lesson.pixels = loft_index_select(d.train.pixels, 0, loft_argmax(members, 1));
    test(&d, "real images:");
    loft_tensor sizes = loft_clamp(loft_sum_over(members, LOFT_DIMS(1), true), 1, 1e9);
    d.lesson.pixels = loft_div(loft_matmul(members, d.train.pixels), sizes);
    test(&d, "class means:");
    d.lesson.pixels = loft_parameter(loft_full_like(d.lesson.pixels, 0));
    learn(&d);
    test(&d, "distilled:");
    if (d.demo.out && !loft_error_status()) {
        loft_safetensors_save(path_in(d.demo.out, "images.safetensors").text,
                              loft_params_from((const char *[]){"images"}, &d.lesson.pixels, 1),
                              NULL);
        write_file(d.demo.out, "distill.png", write_images, &d.lesson.pixels);
    }
    return exit_status();
}
