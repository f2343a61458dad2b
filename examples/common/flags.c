#include "common/flags.h"

#include "loft/base.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *program_name;

void refuse_usage(const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (char *c = message; *c; c++)
        *c = (char)((unsigned char)*c < ' ' ? '?' : *c);
    fprintf(stderr, "%s: %s\n", program_name, message);
    exit(2);
}

static const char *list_of(const char *const *choices) {
    static char list[256];
    size_t length = 0;
    for (int i = 0; choices[i] && length < sizeof list; i++)
        length += (size_t)snprintf(list + length, sizeof list - length, "%s%s", i ? ", " : "",
                                   choices[i]);
    return list;
}

int choose(const char *what, const char *word, const char *const *choices) {
    for (int i = 0; choices[i]; i++)
        if (!strcmp(choices[i], word))
            return i;
    refuse_usage("%s is \"%s\", not one of: %s", what, word, list_of(choices));
}

static _Noreturn void print_help(const command *program) {
    printf("Usage: %s [OPTIONS]%s%s\n\n%s\n\n", program->name, program->operands ? " " : "",
           program->operands ? program->operands : "", program->about);
    for (const flag *f = program->flags; f->name; f++) {
        printf("  %s %-*s ", f->name, 21 - (int)strlen(f->name),
               f->value_name ? f->value_name : "");
        for (const char *c = f->help; *c; c++)
            printf("%c%*s", *c, *c == '\n' ? 25 : 0, "");
        putchar('\n');
        if (f->choices)
            printf("%25s%s\n", "", list_of(f->choices));
    }
    printf("  %-22s %s\n", "--version", "prints loft's version");
    exit(EXIT_SUCCESS);
}

static _Noreturn void print_version(const command *program) {
    printf("%s %d.%d.%d\n", program->name, LOFT_VERSION_MAJOR, LOFT_VERSION_MINOR,
           LOFT_VERSION_PATCH);
    exit(EXIT_SUCCESS);
}

static void read_number(const flag *f, const char *value) {
    char *end;
    errno = 0;
    int64_t whole = f->whole ? strtoll(value, &end, 10) : 0;
    double number = f->whole ? (double)whole : strtod(value, &end);
    bool fits = end != value && !*end && !errno && number >= f->least && number <= f->most;
    if (!fits && f->whole)
        refuse_usage("%s is \"%s\", not a whole number from %.0f to %" PRId64, f->name, value,
                     f->least, f->most < 0x1p63 ? (int64_t)f->most : INT64_MAX);
    if (!fits)
        refuse_usage("%s is \"%s\", not a number from %.15g to %.15g", f->name, value, f->least,
                     f->most);
    if (f->whole)
        *f->whole = whole;
    else
        *f->number = number;
}

number_text describe_number(double number) {
    number_text shortest;
    for (int digits = 6; digits <= 17; digits++) {
        snprintf(shortest.text, sizeof shortest.text, "%.*g", digits, number);
        if (strtod(shortest.text, NULL) == number)
            break;
    }
    return shortest;
}

static void read_value(const flag *f, const char *value) {
    if (!value || !*value)
        refuse_usage("%s needs a value: %s", f->name, f->value_name);
    if (f->text)
        *f->text = value;
    else if (f->choice)
        *f->choice = choose(f->name, value, f->choices);
    else if (!f->texts)
        read_number(f, value);
    else if (f->texts->count < (int)(sizeof f->texts->at / sizeof *f->texts->at))
        f->texts->at[f->texts->count++] = value;
    else
        refuse_usage("%s can be given at most %d times", f->name, f->texts->count);
}

int read_flags(const command *program, int argc, char **argv) {
    program_name = program->name;
    int operands = 0;
    for (int i = 1; i < argc; i++) {
        const char *word = argv[i];
        size_t length = strcspn(word, "=");
        const flag *f = program->flags;
        while (f->name && (strlen(f->name) != length || strncmp(f->name, word, length) != 0))
            f++;
        if (!strcmp(word, "--help") || !strcmp(word, "-h"))
            print_help(program);
        else if (!strcmp(word, "--version"))
            print_version(program);
        else if (word[0] != '-' && program->operands)
            argv[operands++] = argv[i];
        else if (!f->name)
            refuse_usage("\"%s\" is not an option: see --help", word);
        else if (f->on && word[length])
            refuse_usage("%s takes no value", f->name);
        else if (f->on)
            *f->on = true;
        else if (word[length])
            read_value(f, word + length + 1);
        else if (i + 1 == argc || !strncmp(argv[i + 1], "--", 2))
            read_value(
                f, NULL); /* a flag is no value: that has gone missing, as an empty variable does */
        else
            read_value(f, argv[++i]);
    }
    return operands;
}
