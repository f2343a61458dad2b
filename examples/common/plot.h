/* Line charts as SVG. */
#ifndef EXAMPLES_PLOT_H
#define EXAMPLES_PLOT_H

#include "common/output.h"

enum {
    MOST_SERIES = 5
};

typedef struct series {
    const char *name; /* for the legend, or null */
    const double *x, *y;
    int count;
    enum {
        SOLID,
        DASHED,
        DOTS
    } style;
} series;

typedef struct chart {
    const char *title, *x_name, *y_name;
    series lines[MOST_SERIES];
} chart;

/* A write_fn for a chart. */
void write_chart(FILE *file, const void *contents);

#endif
