#include "common/plot.h"

#include <math.h>
#include <string.h>

enum {
    WIDTH = 720,
    HEIGHT = 440,
    LEFT = 70,
    RIGHT = 690,
    TOP = 70,
    BOTTOM = 385
};

/* Okabe and Ito's, which colour-blind readers can tell apart. */
static const char *const colours[MOST_SERIES] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                                 "#000000"};

typedef struct axis {
    double low, high, step;
    int first_pixel, last_pixel;
} axis;

/* Widens the data's range to zero, and to whole ticks of 1, 2 or 5 times a power of ten. */
static axis fit_axis(const chart *c, bool vertical) {
    axis a = {0, 0, 0, vertical ? BOTTOM : LEFT, vertical ? TOP : RIGHT};
    for (const series *s = c->lines; s < c->lines + MOST_SERIES; s++) {
        for (int i = 0; i < s->count; i++) {
            double value = (vertical ? s->y : s->x)[i];
            a.low = isfinite(value) ? fmin(a.low, value) : a.low;
            a.high = isfinite(value) ? fmax(a.high, value) : a.high;
        }
    }
    a.high += a.high == a.low;
    double rough = (a.high - a.low) / 8, unit = pow(10, floor(log10(rough)));
    a.step = unit * (rough > 5 * unit ? 10 : rough > 2 * unit ? 5 : rough > unit ? 2 : 1);
    a.low = floor(a.low / a.step) * a.step;
    a.high = ceil(a.high / a.step) * a.step;
    return a;
}

static double pixel(const axis *a, double value) {
    return a->first_pixel +
           (value - a->low) / (a->high - a->low) * (a->last_pixel - a->first_pixel);
}

static void write_text(FILE *file, double x, double y, const char *attributes, const char *text) {
    fprintf(file, "<text x='%.1f' y='%.1f' %s>", x, y, attributes);
    for (; *text; text++) {
        if (strchr("<>&", *text))
            fprintf(file, "&#%d;", *text);
        else
            fputc(*text, file);
    }
    fputs("</text>\n", file);
}

static void write_ticks(FILE *file, const axis *a, bool vertical) {
    for (long tick = lround(a->low / a->step); tick <= lround(a->high / a->step); tick++) {
        char label[32];
        snprintf(label, sizeof label, "%g", (double)tick * a->step);
        double at = pixel(a, (double)tick * a->step);
        if (vertical)
            fprintf(file, "<path d='M%d %.1fH%d' stroke='#ddd'/>\n", LEFT, at, RIGHT);
        else
            fprintf(file, "<path d='M%.1f %dV%d' stroke='#ddd'/>\n", at, TOP, BOTTOM);
        write_text(file, vertical ? LEFT - 8 : at, vertical ? at + 4 : BOTTOM + 18,
                   vertical ? "text-anchor='end'" : "text-anchor='middle'", label);
    }
}

/* A path of zero length with round ends is a dot. */
static void start_path(FILE *file, const series *s, const char *colour) {
    fprintf(file,
            "<path fill='none' stroke='%s' stroke-linecap='round' stroke-linejoin='round' "
            "stroke-width='%d'%s d='",
            colour, s->style == DOTS ? 8 : 2, s->style == DASHED ? " stroke-dasharray='5 6'" : "");
}

static void write_series(FILE *file, const series *s, const char *colour, const axis *x,
                         const axis *y) {
    bool are_dots = s->style == DOTS || s->count == 1, is_drawing = false;
    start_path(file, s, colour);
    for (int i = 0; i < s->count; i++) {
        bool is_finite = isfinite(s->x[i]) && isfinite(s->y[i]);
        if (is_finite)
            fprintf(file, "%c%.1f %.1f%s", is_drawing ? 'L' : 'M', pixel(x, s->x[i]),
                    pixel(y, s->y[i]), are_dots ? "h.1" : "");
        is_drawing = is_finite && !are_dots;
    }
    fputs("'/>\n", file);
}

void write_chart(FILE *file, const void *contents) {
    const chart *c = contents;
    axis x = fit_axis(c, false), y = fit_axis(c, true);
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
            "font-family='sans-serif' "
            "font-size='13'>\n<rect width='100%%' height='100%%' fill='white'/>\n",
            WIDTH, HEIGHT, WIDTH, HEIGHT);
    write_ticks(file, &x, false);
    write_ticks(file, &y, true);
    write_text(file, LEFT, 28, "font-size='17'", c->title);
    write_text(file, (LEFT + RIGHT) / 2.0, HEIGHT - 14, "text-anchor='middle'", c->x_name);
    write_text(file, -(TOP + BOTTOM) / 2.0, 20, "text-anchor='middle' transform='rotate(-90)'",
               c->y_name);
    for (int i = 0, legend = LEFT; i < MOST_SERIES && c->lines[i].count > 0; i++) {
        const series *s = &c->lines[i];
        write_series(file, s, colours[i], &x, &y);
        if (!s->name)
            continue;
        start_path(file, s, colours[i]);
        fprintf(file, "M%d 50h%s'/>\n", legend + (s->style == DOTS ? 12 : 0),
                s->style == DOTS ? ".1" : "18");
        write_text(file, legend + 24, 54, "", s->name);
        legend += 44 + 7 * (int)strlen(s->name);
    }
    fputs("</svg>\n", file);
}
