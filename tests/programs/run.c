#include "programs/run.h"

#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t start(const char *prefix, const char *command) {
    char line[4096];
    snprintf(line, sizeof line, "PATH='%s':$PATH SOURCE='%s'; exec >stdout 2>stderr; %s%s", BIN_DIR,
             SOURCE_DIR, prefix, command);
    pid_t child;
    ck_assert_int_eq(
        posix_spawn(&child, "/bin/sh", NULL, NULL, (char *[]){"sh", "-c", line, NULL}, environ), 0);
    return child;
}

static const outcome *outcome_of(int status) {
    static outcome result;
    result.status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    snprintf(result.out, sizeof result.out, "%.16000s", text_of(fopen("stdout", "re")));
    snprintf(result.err, sizeof result.err, "%.16000s", text_of(fopen("stderr", "re")));
    return &result;
}

const outcome *run(const char *command) {
    int status;
    waitpid(start("", command), &status, 0);
    return outcome_of(status);
}

static int64_t version_of(const char *file) {
    struct stat status;
    return stat(file, &status) == 0 ? status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec
                                    : 0;
}

const outcome *run_until_signal(const char *command, const char *file, int delay, int signal) {
    int64_t before = version_of(file);
    pid_t child = start("exec ", command);
    int status;
    for (; version_of(file) == before; usleep(200))
        if (waitpid(child, &status, WNOHANG) == child)
            return outcome_of(status);
    usleep((useconds_t)delay);
    kill(child, signal);
    waitpid(child, &status, 0);
    return outcome_of(status);
}

const char *run_ok(const char *command) {
    const outcome *result = run(command);
    ck_assert_msg(result->status == 0, "%s: %.1000s%.2000s", command, result->err, result->out);
    return result->out;
}

const char *formatted(const char *format, ...) {
    static char command[2048];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    ck_assert_int_lt(length, (int)sizeof command);
    return command;
}

void expect_same_files(const char *first, const char *second) {
    run_ok(formatted("cmp '%s' '%s'", first, second));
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
