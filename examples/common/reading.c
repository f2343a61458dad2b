#include "common/reading.h"

#include "common/output.h"
#include "common/progress.h"

#include <stdlib.h>

static void hold(held_text *held) {
    *held = (held_text){0};
    held->stream = open_memstream(&held->text, &held->size);
    if (!held->stream)
        loft_fail(LOFT_ERROR_MEMORY, "--data", "out of memory for the report");
}

static void release(held_text *held) {
    if (held->stream)
        fclose(held->stream);
    free(held->text);
}

static bool has_text(const held_text *held) {
    return held->stream && fflush(held->stream) == 0 && held->size > 0;
}

void reading_open(reading *r, reading_settings settings) {
    *r = (reading){settings, seconds_now()};
    hold(&r->summaries);
    hold(&r->faults);
}

void add_fault(reading *r, const char *text) {
    if (r->faults.stream)
        write_line(r->faults.stream, r->settings.skips_bad ? "left out: " : "", text);
}

static void take_note(loft_note kind, const char *text, void *user) {
    reading *r = user;
    if (kind == LOFT_NOTE_BAD_EXAMPLE)
        add_fault(r, text);
    else if (kind == LOFT_NOTE_DOUBT)
        write_line(stderr, "note: ", text);
    else if (r->summaries.stream)
        write_line(r->summaries.stream, "", text);
}

static void show_progress(int64_t done, int64_t total, void *user) {
    show_count("decoding image", done, total, &((reading *)user)->last_shown);
}

loft_image_options reading_options(reading *r) {
    return (loft_image_options){sizeof(loft_image_options),
                                .progress = show_progress,
                                .user = r,
                                .note = take_note,
                                .encoding = r->settings.encoding,
                                .skip_bad = true,
                                .exact_labels = r->settings.exact_labels};
}

/* The faults can be longer than an error's message, so they are printed in its place. */
void settle_faults(reading *r) {
    if (!has_text(&r->faults) || loft_error_status())
        return;
    fwrite(r->faults.text, 1, r->faults.size - 1, stderr);
    fputs(r->settings.skips_bad ? "\n" : " (--skip-bad leaves these out)\n", stderr);
    if (r->settings.skips_bad)
        return;
    loft_set_error_handler(NULL, NULL);
    loft_fail(LOFT_ERROR_FORMAT, "--data", "%.500s", r->faults.text);
    print_errors_plainly();
}

void reading_close(reading *r) {
    if (has_text(&r->summaries) && !loft_error_status())
        fputs(r->summaries.text, stderr);
    release(&r->summaries);
    release(&r->faults);
}
