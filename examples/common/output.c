#include "common/output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void fail_on(const char *place) {
    loft_fail(LOFT_ERROR_IO, "cannot write", "%s: %s", place, strerror(errno));
}

static path joined(const char *first, const char *separator, const char *second) {
    path result;
    if (snprintf(result.text, sizeof result.text, "%s%s%s", first, separator, second) >=
        (int)sizeof result.text)
        loft_fail(LOFT_ERROR_IO, "cannot use", "the path is too long: %s", first);
    return result;
}

path path_in(const char *folder, const char *name) {
    return joined(folder, "/", name);
}

void prepare_folder(const char *folder) {
    if (!folder || loft_error_status())
        return;
    path inside = path_in(folder, ".");
    for (char *slash = inside.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(inside.text, 0777) != 0 && errno != EEXIST)
            fail_on(inside.text);
    }
    if (access(inside.text, W_OK) != 0)
        fail_on(folder);
}

void write_file(const char *folder, const char *name, write_fn *write, const void *contents) {
    path final = path_in(folder, name), draft = joined(final.text, ".", "part");
    if (loft_error_status())
        return;
    FILE *file = fopen(draft.text, "we");
    if (!file) {
        fail_on(final.text);
        return;
    }
    write(file, contents);
    bool failed = ferror(file);
    if (fclose(file) != 0 || failed || loft_error_status() || rename(draft.text, final.text) != 0) {
        fail_on(final.text);
        unlink(draft.text);
    }
}

static bool is_control(char c) {
    return (unsigned char)c < ' ' || c == 0x7f;
}

void write_csv_text(FILE *file, const char *text) {
    char first = text[strspn(text, " ")];
    bool is_formula = first && strchr("=+-@", first), is_quoted = strpbrk(text, "\",;");
    fprintf(file, "%s%s", is_quoted ? "\"" : "", is_formula ? "'" : "");
    for (const char *c = text; *c; c++) {
        if (*c == '"')
            fputc('"', file);
        fputc(is_control(*c) ? '?' : *c, file);
    }
    fputs(is_quoted ? "\"" : "", file);
}

void write_json_text(FILE *file, const char *text) {
    fputc('"', file);
    for (const char *c = text; *c; c++) {
        if (is_control(*c))
            fprintf(file, "\\u%04x", (unsigned)*c);
        else
            fprintf(file, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
    }
    fputc('"', file);
}

static void print_error(const loft_error *error, void *user) {
    (void)user;
    fprintf(stderr, "%s: %s\n", error->function, error->message);
}

void print_errors_plainly(void) {
    loft_set_error_handler(print_error, NULL);
}

void report_memory(bool wanted, FILE *stream) {
    loft_memory_report report = loft_memory_snapshot();
    if (wanted)
        loft_memory_print(&report, stream);
}

int exit_status(void) {
    if (fflush(stdout) != 0 || ferror(stdout))
        fail_on("standard output");
    return loft_error_status() ? EXIT_FAILURE : EXIT_SUCCESS;
}
