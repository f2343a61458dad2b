#include "common/finite.h"
#include "common/plot.h"
#include "maml/maml.h"

#include <inttypes.h>

enum {
    POINTS = 201
};

void draw_sine_fit(const experiment *e, loft_key key) {
    const settings *s = &e->settings;
    double x[POINTS], wave[POINTS], before[POINTS], after[POINTS], seen_x[POINTS], seen_y[POINTS];
    for (int i = 0; i < POINTS; i++)
        x[i] = -5 + 10.0 * i / (POINTS - 1);

    LOFT_SCOPE(drawing);
    loft_episode task = draw_sine_task(s, key);
    loft_tensor grid = loft_cast(loft_from_data(LOFT_F64, LOFT_DIMS(POINTS, 1), x), LOFT_F32);
    loft_read(sine_wave(key, grid), LOFT_F64, wave, POINTS);
    loft_read(loft_forward(e->model, grid), LOFT_F64, before, POINTS);
    loft_tensor fitted =
        loft_meta_predict(e->meta, task.support_x, task.support_y, grid, s->test_steps);
    if (!is_finite(fitted))
        loft_fail(LOFT_ERROR_NONFINITE, "drawing fit.svg", DIVERGED);
    loft_read(fitted, LOFT_F64, after, POINTS);
    int shown = s->shots < POINTS ? (int)s->shots : POINTS;
    loft_read(loft_slice(task.support_x, 0, 0, shown, 1), LOFT_F64, seen_x, shown);
    loft_read(loft_slice(task.support_y, 0, 0, shown, 1), LOFT_F64, seen_y, shown);

    char adapted[48];
    snprintf(adapted, sizeof adapted, "after %" PRId64 " steps", s->test_steps);
    chart fit = {"Adapting to an unseen wave",
                 "x",
                 "y",
                 {{"the wave", x, wave, POINTS},
                  {adapted, x, after, POINTS},
                  {"before adapting", x, before, POINTS, DASHED},
                  {"support set", seen_x, seen_y, shown, DOTS}}};
    write_file(s->job.out, "fit.svg", write_chart, &fit);
}
