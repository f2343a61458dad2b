/* Decoding a data set's images on loft's threads. The work goes in rounds, each a task batch, so
 * that between them the loading thread can report progress and be told to stop. */
#include "data/dataset/load.h"
#include "data/dataset/reading.h"
#include "data/image/image.h"
#include "loft/tasks.h"
#include "loft/threads.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    IMAGES_FOR_A_THREAD = 32 /* in one round */
};

typedef struct job {
    const lf_file *file;
    int64_t example;
    char *fault; /* why its image is bad, for free(); or null */
    loft_status status;
} job;

typedef struct decoding {
    const char *function;
    loft_dataset *dataset;
    loft_image_options options;
    bool resizes;
    job *jobs;            /* in the order of reading */
    lf_resizer *resizers; /* one for each task of a round */
    int64_t round_end;    /* no job from here on is begun in this round */

    pthread_mutex_t lock; /* for all below */
    lf_cursor cursor;
    int64_t started;
    int64_t failed; /* the earliest job that has, other than by a bad image; or their number */
    loft_error error;
} decoding;

/* A file, and the jobs from `first` to `end` that it serves: several if it has several names. */
typedef struct claim {
    int64_t first, end;
    uint8_t *bytes;
    int64_t size;
    loft_error error; /* held, so that the earliest one is reported and without a task's number */
} claim;

static int by_place(const void *x, const void *y) {
    const lf_file *a = ((const job *)x)->file, *b = ((const job *)y)->file;
    if (!a->archive != !b->archive)
        return a->archive ? 1 : -1;
    int order = a->archive ? strcmp(a->archive, b->archive) : strcmp(a->place, b->place);
    return order ? order : (a->entry > b->entry) - (a->entry < b->entry);
}

static lf_source source_of(const decoding *d, claim *c) {
    return (lf_source){d->function, d->jobs[c->first].file->place, &c->error};
}

/* The first good image has a round to itself, and gives the size if the options do not. */
static bool make_room(lf_source source, decoding *d, const lf_picture *first) {
    loft_dataset *dataset = d->dataset;
    if (!d->resizes) {
        int side = d->options.largest_side;
        bool is_too_large = side > 0 && (first->height > side || first->width > side);
        d->options.height = is_too_large ? side : first->height;
        d->options.width = is_too_large ? side : first->width;
        d->resizes = side > 0;
    }
    dataset->C = d->options.channels;
    dataset->H = d->options.height;
    dataset->W = d->options.width;
    dataset->pixels = lf_data_allocate(source, (size_t)dataset->count,
                                       (size_t)(dataset->C * dataset->H * dataset->W));
    return dataset->pixels != NULL;
}

static bool store(decoding *d, claim *c, lf_resizer *resizer, const lf_picture *picture) {
    lf_source source = source_of(d, c);
    const loft_image_options *options = &d->options;
    if (!d->dataset->pixels && !make_room(source, d, picture))
        return false;
    if (!d->resizes && (options->height != picture->height || options->width != picture->width))
        return LF_REFUSE(source, SHAPE,
                         "it has %d x %d pixels, but another has %d x %d: give a size to resize to",
                         picture->width, picture->height, options->width, options->height);
    uint8_t *pixels = d->dataset->pixels;
    assert(pixels);
    int64_t size = d->dataset->C * d->dataset->H * d->dataset->W;
    uint8_t *out = pixels + d->jobs[c->first].example * size;
    if (!lf_fit_image(source, resizer, picture, options, out))
        return false;
    for (int64_t i = c->first + 1; i < c->end; i++)
        memcpy(pixels + d->jobs[i].example * size, out, (size_t)size);
    return true;
}

/* Takes the round's next file, if it has one left. A file in an archive is read here, under the
 * lock, since the archive is a stream. */
static bool claim_next(decoding *d, claim *c) {
    pthread_mutex_lock(&d->lock);
    bool is_left = d->started < d->round_end && d->started < d->failed;
    if (is_left) {
        *c = (claim){.first = d->started, .end = d->started + 1};
        while (c->end < d->dataset->count && by_place(&d->jobs[c->first], &d->jobs[c->end]) == 0)
            c->end++;
        d->started = c->end;
        const lf_file *file = d->jobs[c->first].file;
        if (file->archive)
            c->bytes = lf_read_file(source_of(d, c), &d->cursor, file, &c->size);
    }
    pthread_mutex_unlock(&d->lock);
    return is_left;
}

static void decode(decoding *d, claim *c, lf_resizer *resizer) {
    const lf_file *file = d->jobs[c->first].file;
    if (!file->archive)
        c->bytes = lf_read_file(source_of(d, c), NULL, file, &c->size);
    if (!c->bytes)
        return;
    lf_picture picture;
    if (lf_decode_image(source_of(d, c), c->bytes, (size_t)c->size, &picture))
        store(d, c, resizer, &picture);
    free(picture.pixels);
    free(c->bytes);
}

/* Whether the fault is the image's own, and has been kept with its jobs. */
static bool keep_fault(const decoding *d, const claim *c) {
    if (c->error.status != LOFT_ERROR_FORMAT && c->error.status != LOFT_ERROR_IO)
        return false;
    for (int64_t i = c->first; i < c->end; i++) {
        d->jobs[i].status = c->error.status;
        d->jobs[i].fault = strdup(c->error.message);
        if (!d->jobs[i].fault)
            return false;
    }
    return true;
}

static void note_failure(decoding *d, const claim *c) {
    pthread_mutex_lock(&d->lock);
    if (c->first < d->failed) {
        d->failed = c->first;
        d->error = c->error;
    }
    pthread_mutex_unlock(&d->lock);
}

static loft_tensor decode_files(loft_task *task, void *user) {
    decoding *d = user;
    lf_resizer *resizer = &d->resizers[loft_task_index(task)];
    claim c;
    while (claim_next(d, &c)) {
        decode(d, &c, resizer);
        if (c.error.status && !keep_fault(d, &c))
            note_failure(d, &c);
    }
    return LOFT_NONE;
}

/* The batch has a key of its own, since a default one would advance the caller's random stream. It
 * is not spread, so every MPI rank decodes every image. */
static void run_round(decoding *d, int tasks, int64_t images) {
    d->round_end = d->started + images;
    loft_scope scope = loft_scope_open(NULL);
    loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = decode_files, .user = d, .count = tasks,
                                .key = loft_key_from(1)));
    loft_scope_cleanup(&scope);
    if (d->error.status)
        loft_fail(d->error.status, d->function, "%s", d->error.message);
}

static void report(const decoding *d) {
    if (d->options.progress && !loft_error_status())
        d->options.progress(d->started, d->dataset->count, d->options.user);
}

static void run_rounds(decoding *d, int threads) {
    report(d);
    while (d->started < d->dataset->count && !loft_error_status()) {
        if (!d->dataset->pixels)
            run_round(d, 1, 1);
        else
            run_round(d, threads, (int64_t)threads * IMAGES_FOR_A_THREAD);
        report(d);
    }
}

/* Notes each bad image, and fails for them or leaves them out. */
static void settle_faults(lf_source source, const decoding *d) {
    loft_dataset *dataset = d->dataset;
    const job *first = NULL;
    lf_names others = {0};
    for (const job *j = d->jobs; j < d->jobs + dataset->count; j++) {
        if (!j->fault)
            continue;
        lf_note(source, LOFT_NOTE_BAD_EXAMPLE, "%s", j->fault);
        if (first)
            lf_add_name(&others, "%s", j->file->place);
        first = first ? first : j;
        free(dataset->examples[j->example].name);
        dataset->examples[j->example].name = NULL;
    }
    if (first && (!d->options.skip_bad || others.count + 1 == dataset->count))
        loft_fail(first->status, d->function, "%s%s%s", first->fault,
                  others.count ? "; also bad: " : "", others.text);
}

static void keep_paths(lf_source source, loft_dataset *dataset, const lf_file_list *listing) {
    for (int64_t i = 0; i < dataset->count && !loft_error_status(); i++) {
        lf_example *example = &dataset->examples[i];
        example->path = lf_data_text(source, "%s", listing->files[example->origin].place);
    }
}

bool lf_decode_examples(lf_source source, loft_dataset *dataset, const lf_file_list *listing) {
    int threads = loft_threads();
    decoding d = {.function = source.function,
                  .dataset = dataset,
                  .options = *source.options,
                  .resizes = source.options->height > 0,
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .failed = dataset->count};
    d.jobs = lf_data_allocate(source, (size_t)dataset->count, sizeof *d.jobs);
    d.resizers = lf_data_allocate(source, (size_t)threads, sizeof *d.resizers);
    if (d.jobs && d.resizers) {
        for (int64_t i = 0; i < dataset->count; i++)
            d.jobs[i] = (job){&listing->files[dataset->examples[i].origin], i};
        qsort(d.jobs, (size_t)dataset->count, sizeof *d.jobs, by_place);
        run_rounds(&d, threads);
        for (int i = 0; i < threads; i++)
            lf_resizer_free(&d.resizers[i]);
        if (!loft_error_status())
            settle_faults(source, &d);
        for (int64_t i = 0; i < dataset->count; i++)
            free(d.jobs[i].fault);
        lf_close_gaps(dataset);
        keep_paths(source, dataset, listing);
    }
    lf_archive_close(&d.cursor.archive);
    free(d.resizers);
    free(d.jobs);
    return !loft_error_status();
}
