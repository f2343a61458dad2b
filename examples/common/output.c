#include "common/output.h"

#include "data/io/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void fail_on(const char *place) {
    loft_fail(LOFT_ERROR_IO, "cannot write", "%s: %s", place, strerror(errno));
}

/* open gives the lowest free descriptor. Writes to a read-only one fail, as to a closed one, so
 * exit_status still reports a result that nobody got. */
void guard_standard_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            fail_on("/dev/null");
    signal(SIGPIPE, SIG_IGN);
}

path path_in(const char *folder, const char *name) {
    path result;
    int length = snprintf(result.text, sizeof result.text, "%s/%s", folder, name);
    if (length >= (int)sizeof result.text)
        loft_fail(LOFT_ERROR_IO, "cannot use", "the path is too long: %s", folder);
    return result;
}

void *allocate(int64_t count, size_t size) {
    void *memory = loft_error_status() ? NULL : calloc((size_t)count + 1, size);
    if (!memory)
        loft_fail(LOFT_ERROR_MEMORY, "out of memory", "%lld items of %zu bytes do not fit",
                  (long long)count, size);
    return memory;
}

void prepare_folder(const char *folder) {
    if (!folder || loft_error_status())
        return;
    path inside = path_in(folder, ".");
    for (char *slash = strchr(inside.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(inside.text, 0777) != 0 && errno != EEXIST)
            fail_on(inside.text);
        *slash = '/';
    }
    if (access(inside.text, W_OK) != 0)
        fail_on(folder);
}

typedef struct writing {
    write_fn *write;
    const void *contents;
} writing;

static bool write_draft(FILE *draft, void *user) {
    const writing *w = user;
    w->write(draft, w->contents);
    return !loft_error_status();
}

void write_file(const char *folder, const char *name, write_fn *write, const void *contents) {
    path file = path_in(folder, name);
    if (loft_error_status())
        return;
    lf_remove_drafts(file.text);
    const char *fault = lf_replace_file(file.text, write_draft, &(writing){write, contents});
    if (fault)
        loft_fail(LOFT_ERROR_IO, "cannot write", "%s: %s", file.text, fault);
}

static bool is_control(char c) {
    return (unsigned char)c < ' ' || c == 0x7f;
}

void write_csv_text(FILE *file, const char *text) {
    char first = text[strspn(text, " ")];
    bool is_formula = first && strchr("=+-@", first);
    bool is_quoted = strpbrk(text, "\",;");
    fprintf(file, "%s%s", is_quoted ? "\"" : "", is_formula ? "'" : "");
    for (const char *c = text; *c; c++) {
        if (*c == '"')
            fputc('"', file);
        fputc(is_control(*c) ? '?' : *c, file);
    }
    fputs(is_quoted ? "\"" : "", file);
}

void write_csv_label(FILE *file, const char *label) {
    if (*label == '-' && label[1] && !label[1 + strspn(label + 1, "0123456789")])
        fputs(label, file);
    else
        write_csv_text(file, label);
}

void write_csv_path(FILE *file, const char *name) {
    bool is_quoted = strpbrk(name, "\",;\t\r\n");
    bool needs_folder = *name && strchr("=+-@ \t\r\n", *name);
    fprintf(file, "%s%s", is_quoted ? "\"" : "", needs_folder ? "./" : "");
    for (const char *c = name; *c; c++) {
        if (*c == '"')
            fputc('"', file);
        fputc(*c, file);
    }
    fputs(is_quoted ? "\"" : "", file);
}

void write_line(FILE *file, const char *prefix, const char *text) {
    fputs(prefix, file);
    for (const char *c = text; *c; c++)
        fputc(is_control(*c) ? '?' : *c, file);
    fputc('\n', file);
}

static void print_error(const loft_error *error, void *user) {
    (void)user;
    if (strcmp(error->function, INTERRUPTION) != 0)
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
