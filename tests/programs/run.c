#include "programs/run.h"

#include <sys/wait.h>

const outcome *run(const char *command) {
    static outcome result;
    char line[4096];
    snprintf(line, sizeof line, "PATH='%s':$PATH SOURCE='%s'; (%s) >stdout 2>stderr", BIN_DIR,
             SOURCE_DIR, command);
    int status = system(line);
    result.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    snprintf(result.out, sizeof result.out, "%.16000s", text_of(fopen("stdout", "re")));
    snprintf(result.err, sizeof result.err, "%.16000s", text_of(fopen("stderr", "re")));
    return &result;
}

const char *run_ok(const char *command) {
    const outcome *result = run(command);
    ck_assert_msg(result->status == 0, "%s: %.1000s%.2000s", command, result->err, result->out);
    return result->out;
}

void expect_refusal(const char *command, const char *cause) {
    const outcome *result = run(command);
    const char *line_end = strchr(result->err, '\n');
    ck_assert_msg((result->status == 1 || result->status == 2) && strstr(result->err, cause) &&
                      line_end && !line_end[1],
                  "%s: status %d: %.2000s", command, result->status, result->err);
}

double number_after(const char *text, const char *label) {
    const char *found = strstr(text, label);
    ck_assert_msg(found, "no \"%s\" in: %.2000s", label, text);
    return found ? strtod(found + strlen(label), NULL) : NAN;
}
