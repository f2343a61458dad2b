/* Command lines. A wrong one ends the program with one line on standard error, and status 2. */
#ifndef EXAMPLES_FLAGS_H
#define EXAMPLES_FLAGS_H

#include <stdbool.h>
#include <stdint.h>

/* Words of the command line. */
typedef struct word_list {
    const char *at[64];
    int count;
} word_list;

/* One of the pointers is set. A flag that is not given leaves its place as it is. */
typedef struct flag {
    const char *name, *value_name, *help;
    bool *on;
    const char **text;
    word_list *texts; /* it can be given several times */
    int64_t *whole;
    double *number;
    double least, most;         /* of a whole or a number */
    int *choice;                /* the place of the value among... */
    const char *const *choices; /* ...these, which end with null */
} flag;

typedef struct command {
    const char *name, *operands, *about; /* `operands` is null if it takes none */
    const flag *flags;                   /* they end with an empty one */
} command;

/* Takes "--name value" and "--name=value", and answers --help and --version. Moves the operands to
 * the front of argv, and returns their number. */
int read_flags(const command *program, int argc, char **argv);

/* The place of `word` among choices that end with null. */
int choose(const char *what, const char *word, const char *const *choices);

typedef struct number_text {
    char text[32];
} number_text;

/* As a flag's value, with no more digits than it takes to read the same number back. */
number_text describe_number(double number);

_Noreturn void refuse_usage(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
