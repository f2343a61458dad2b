/* What the programs share in reading a user's files: their flags, and the loader's report. */
#ifndef EXAMPLES_READING_H
#define EXAMPLES_READING_H

#include "common/flags.h"
#include "loft/data.h"

#include <stdio.h>

typedef struct reading_settings {
    const char *encoding;
    bool skips_bad, exact_labels;
} reading_settings;

/* clang-format off */
#define READING_FLAGS(s, bad)                                                                      \
    {"--encoding", "NAME", "of CSV files and old file names, if not UTF-8; such as CP1252",        \
     .text = &(s)->encoding},                                                                      \
    {"--exact-labels", NULL, "takes \"Crow\" and \"crow\" as two classes, and not as a slip",      \
     .on = &(s)->exact_labels},                                                                    \
    {"--skip-bad", NULL, "goes on without " bad, .on = &(s)->skips_bad}
/* clang-format on */

typedef struct held_text {
    FILE *stream;
    char *text;
    size_t size;
} held_text;

/* Some loads. Their doubts are printed as they come. Their summaries and faults wait, so that all
 * faults are named at once. It must not move while it is open. */
typedef struct reading {
    reading_settings settings;
    double last_shown;
    held_text summaries, faults;
} reading;

void reading_open(reading *r, reading_settings settings);

/* Options that report to it, and leave bad images out. */
loft_image_options reading_options(reading *r);

/* Adds a line for something that only --skip-bad lets the run go on without. */
void add_fault(reading *r, const char *text);

/* Prints the faults, and fails if there are any and --skip-bad was not given. */
void settle_faults(reading *r);

/* Prints the summaries, unless an error is pending. */
void reading_close(reading *r);

#endif
