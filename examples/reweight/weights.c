/* The examples' weights, as a table and a picture. */
#include "common/plot.h"
#include "reweight/reweight.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct weighted {
    const problem *problem;
    const double *weights;
} weighted;

static void write_table(FILE *file, const void *contents) {
    const problem *p = ((const weighted *)contents)->problem;
    const double *weights = ((const weighted *)contents)->weights;
    fputs("index,label,true_label,corrupted,weight\n", file);
    for (int i = 0; i < TRAINING_SIZE; i++) {
        fprintf(file, "%" PRId64 ",%" PRId64 ",%" PRId64 ",%d,", p->origin[i], p->label[i],
                p->true_label[i], p->label[i] != p->true_label[i]);
        if (!isnan(weights[i])) /* a short run does not reach every example */
            fprintf(file, "%.6g", weights[i]);
        fputc('\n', file);
    }
}

static int ascending(const void *x, const void *y) {
    return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

/* Sorted weights against their rank: unlike a histogram, it shows 25 examples as well as 5,000. */
void save_weights(const problem *p, const double *weights, const char *folder) {
    write_file(folder, "weights.csv", write_table, &(weighted){p, weights});
    static double rank[2][TRAINING_SIZE], sorted[2][TRAINING_SIZE];
    bool is_noise = p->preset == NOISE;
    chart picture = {"The weights of the training examples",
                     "percentile within the group",
                     "weight (1 is the average)",
                     {{is_noise ? "clean" : "ankle boots, common", rank[0], sorted[0]},
                      {is_noise ? "corrupted" : "sneakers, rare", rank[1], sorted[1]}}};
    for (int i = 0; i < TRAINING_SIZE; i++) {
        int group = is_noise ? p->label[i] != p->true_label[i] : p->label[i] == 0;
        if (!isnan(weights[i]))
            sorted[group][picture.lines[group].count++] = weights[i];
    }
    for (int group = 0; group < 2; group++) {
        int count = picture.lines[group].count;
        qsort(sorted[group], (size_t)count, sizeof(double), ascending);
        for (int i = 0; i < count; i++)
            rank[group][i] = 100 * (i + 0.5) / count;
    }
    write_file(folder, "weights.svg", write_chart, &picture);
}
