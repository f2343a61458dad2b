/* A folder of results. Failures are recorded as loft's errors. */
#ifndef EXAMPLES_OUTPUT_H
#define EXAMPLES_OUTPUT_H

#include "loft/loft.h"

#include <limits.h>

typedef struct path {
    char text[PATH_MAX];
} path;

/* Call it before anything is opened or printed. Afterwards a write to a closed standard stream or
 * pipe only fails: it neither kills the process nor lands in another file. */
void guard_standard_streams(void);

path path_in(const char *folder, const char *name);

/* Zeroed, for free(); or null, also if an error is pending. */
void *allocate(int64_t count, size_t size);

/* Makes the folder and its parents, and checks that it can be written to. Null is ignored. */
void prepare_folder(const char *folder);

/* A file appears whole or not at all, and not while an error is pending. */
typedef void write_fn(FILE *file, const void *contents);
void write_file(const char *folder, const char *name, write_fn *write, const void *contents);

/* UTF-8 as one field that a spreadsheet does not take for a formula, without control characters. */
void write_csv_text(FILE *file, const char *text);

/* The same, but a negative whole number stays as it is. */
void write_csv_label(FILE *file, const char *label);

/* A path as one field that still opens: its bytes are kept, and "./" keeps it from being taken for
 * a formula. */
void write_csv_path(FILE *file, const char *name);

/* A line for a terminal, without the text's control characters. */
void write_line(FILE *file, const char *prefix, const char *text);

/* The function of an error that only ends some work early, and is not printed. */
#define INTERRUPTION "interruption"

/* Without their scopes, which are places in the source. */
void print_errors_plainly(void);

/* Prints the memory report, if `wanted`. */
void report_memory(bool wanted, FILE *stream);

/* For main to return: a failure if an error is pending or standard output could not be written. */
int exit_status(void);

#endif
