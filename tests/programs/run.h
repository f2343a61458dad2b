/* Running the built programs as a user would, in a scratch folder. Under a sanitizer, which is ten
 * times slower, tests leave out runs that are only longer. */
#ifndef TESTS_RUN_H
#define TESTS_RUN_H

#include "core/base/sanitizers.h"
#include "support/files.h"

typedef struct outcome {
    int status;
    char out[1 << 14], err[1 << 14];
} outcome;

/* A shell command, with the programs on its path. The outcome lasts until the next call. */
const outcome *run(const char *command);

/* The command must succeed; returns its standard output. */
const char *run_ok(const char *command);

/* A command made as by printf. It lasts until the next call. */
const char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The files must have the same bytes. */
void expect_same_files(const char *first, const char *second);

/* Runs one program, which gets the signal `delay` microseconds after it has written a new `file`.
 * The status of a program that a signal has killed is minus its number. */
const outcome *run_until_signal(const char *command, const char *file, int delay, int signal);

/* It must exit with 1 or 2, and one line on standard error that has `cause`. */
void expect_refusal(const char *command, const char *cause);

/* The number after `label` in the text. */
double number_after(const char *text, const char *label);

#endif
