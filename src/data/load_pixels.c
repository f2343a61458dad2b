/* Decoding a data set's images on several threads. They are not the pool's, which a task batch
 * would spread over MPI ranks: every rank needs every image. */
#include "data/image.h"
#include "data/load.h"
#include "loft/threads.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum {
    IMAGES_FOR_A_THREAD = 4
};

typedef struct job {
    const lf_file *file;
    int64_t example;
} job;

typedef struct decoding {
    const char *function;
    loft_dataset *dataset;
    loft_image_options options;
    bool resizes;
    job *jobs; /* in the order of reading */

    pthread_mutex_t lock; /* for all below */
    lf_cursor cursor;
    int64_t started, done;
    int64_t failed; /* the earliest job that has, or their number */
    loft_error error;
} decoding;

static int by_place(const void *x, const void *y) {
    const lf_file *a = ((const job *)x)->file, *b = ((const job *)y)->file;
    if (!a->archive != !b->archive)
        return a->archive ? 1 : -1;
    int order = a->archive ? strcmp(a->archive, b->archive) : strcmp(a->place, b->place);
    return order ? order : (a->entry > b->entry) - (a->entry < b->entry);
}

/* The first image is decoded before any thread starts, and can set the size. */
static bool make_room(lf_source source, decoding *d, const lf_picture *picture) {
    loft_image_options *options = &d->options;
    loft_dataset *dataset = d->dataset;
    if (!dataset->pixels) {
        dataset->C = options->channels;
        dataset->H = options->height = d->resizes ? options->height : picture->height;
        dataset->W = options->width = d->resizes ? options->width : picture->width;
        dataset->pixels = lf_data_allocate(source, (size_t)dataset->count,
                                           (size_t)(dataset->C * dataset->H * dataset->W));
    }
    if (!d->resizes && (options->height != picture->height || options->width != picture->width))
        return LF_REFUSE(source, SHAPE,
                         "it has %d x %d pixels, but another has %d x %d: give a size to resize to",
                         picture->width, picture->height, options->width, options->height);
    return dataset->pixels;
}

static void decode(lf_source source, decoding *d, lf_resizer *resizer, const uint8_t *bytes,
                   int64_t size, int64_t first, int64_t end) {
    lf_picture picture;
    if (lf_decode_image(source, bytes, (size_t)size, &picture) && make_room(source, d, &picture)) {
        int64_t each = d->dataset->C * d->dataset->H * d->dataset->W;
        uint8_t *pixels = d->dataset->pixels, *out = pixels + d->jobs[first].example * each;
        lf_fit_image(source, resizer, &picture, &d->options, out);
        while (++first < end)
            memcpy(pixels + d->jobs[first].example * each, out, (size_t)each);
    }
    free(picture.pixels);
}

/* Decodes the next file, for all the jobs that it serves. Returns how many jobs are done by then,
 * or 0 if none was left. An archive is read under the lock, since it is a stream. */
static int64_t do_next(decoding *d, lf_resizer *resizer) {
    pthread_mutex_lock(&d->lock);
    int64_t first = d->started, end = first + 1, size = 0;
    if (first >= d->failed) {
        pthread_mutex_unlock(&d->lock);
        return 0;
    }
    while (end < d->dataset->count && by_place(&d->jobs[first], &d->jobs[end]) == 0)
        end++;
    d->started = end;
    const lf_file *file = d->jobs[first].file;
    loft_error error = {0};
    lf_source source = {d->function, file->place, &error};
    uint8_t *bytes = file->archive ? lf_read_file(source, &d->cursor, file, &size) : NULL;
    pthread_mutex_unlock(&d->lock);

    if (!file->archive)
        bytes = lf_read_file(source, NULL, file, &size);
    if (bytes)
        decode(source, d, resizer, bytes, size, first, end);
    free(bytes);

    pthread_mutex_lock(&d->lock);
    if (error.status && first < d->failed) {
        d->failed = first;
        d->error = error;
    }
    int64_t done = error.status ? 0 : (d->done += end - first);
    pthread_mutex_unlock(&d->lock);
    return done;
}

static void *help(void *d) {
    lf_resizer resizer = {0};
    while (do_next(d, &resizer))
        continue;
    lf_resizer_free(&resizer);
    return NULL;
}

/* If the system refuses a thread, there are fewer. They leave signals to the program. */
static int start_helpers(decoding *d, pthread_t *helpers) {
    int count = 0;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (count + 1 < loft_threads() && count + 1 < d->dataset->count / IMAGES_FOR_A_THREAD &&
           pthread_create(&helpers[count], NULL, help, d) == 0)
        count++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return count;
}

static bool report(const decoding *d, int64_t done) {
    if (d->options.progress)
        d->options.progress(done, d->dataset->count, d->options.user);
    return !loft_error_status();
}

static void run_jobs(decoding *d) {
    pthread_t helpers[LOFT_MAX_THREADS];
    lf_resizer resizer = {0};
    int64_t reported = 0, done = report(d, 0) ? do_next(d, &resizer) : 0;
    int count = done ? start_helpers(d, helpers) : 0;
    while (done && report(d, reported = done))
        done = do_next(d, &resizer);
    pthread_mutex_lock(&d->lock);
    d->started = d->dataset->count; /* in case the callback has stopped the load */
    pthread_mutex_unlock(&d->lock);
    while (count > 0)
        pthread_join(helpers[--count], NULL);
    lf_resizer_free(&resizer);
    if (d->error.status)
        loft_fail(d->error.status, d->function, "%s", d->error.message);
    if (!loft_error_status() && reported < d->done)
        report(d, d->done);
}

bool lf_decode_examples(lf_source source, loft_dataset *dataset, const lf_listing *listing,
                        const loft_image_options *options) {
    job *jobs = lf_data_allocate(source, (size_t)dataset->count, sizeof *jobs);
    if (!jobs)
        return false;
    for (int64_t i = 0; i < dataset->count; i++)
        jobs[i] = (job){&listing->files[dataset->examples[i].origin], i};
    qsort(jobs, (size_t)dataset->count, sizeof *jobs, by_place);
    decoding d = {source.function,         dataset, *options,
                  options->height > 0,     jobs,    PTHREAD_MUTEX_INITIALIZER,
                  .failed = dataset->count};
    run_jobs(&d);
    lf_archive_close(&d.cursor.archive);
    free(jobs);
    return !loft_error_status();
}
