/* Replacing a file in a process that lacks some of its standard streams. */
#include "data/io/replace.h"
#include "support/files.h"

#include <fcntl.h>
#include <unistd.h>

static const struct {
    const char *name;
    int closed;
} streams[] = {{"standard output", STDOUT_FILENO}, {"standard error", STDERR_FILENO}};

/* The log line stands for one from another thread, or from the error handler. */
static bool write_beside_a_log(FILE *draft, void *log) {
    static const char line[] = "a log line\n";
    ssize_t logged = write(*(const int *)log, line, sizeof line - 1);
    (void)logged; /* a logger would not look either */
    return fputs("contents", draft) >= 0;
}

ROW_TEST(a_draft_gets_no_line_that_was_meant_for_a_closed_stream, streams) {
    enter_scratch_folder();
    ck_assert_int_ge(open("/dev/null", O_RDONLY | O_CLOEXEC), 0); /* in case 0 is free */
    int log = row->closed, kept = dup(log);
    close(log);
    const char *fault = lf_replace_file("file", write_beside_a_log, &log);
    dup2(kept, log);
    ck_assert_pstr_eq(fault, NULL);
    ck_assert_pstr_eq(text_of(fopen("file", "re")), "contents");
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_draft_gets_no_line_that_was_meant_for_a_closed_stream);
}
