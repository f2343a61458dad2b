/* Iterations as graphs. The host runs every iteration's code, so nothing can be out of date.
 *
 * A *sequence* is the launches from the start of an iteration, or a read-out, to the next. While
 * they repeat those of a sequence that has run before, they wait. If the whole of it repeats, its
 * graph runs in their place. At the first difference, those that wait are launched after all.
 *
 * Launches repeat if they differ only in their *numbers*: a program's factors, a random key, or the
 * bytes of a small upload. The graph reads those from a table, which is uploaded before each run.
 */
#ifndef LF_CUDA_ITERATION_H
#define LF_CUDA_ITERATION_H

#include "core/backend/program.h"
#include "cuda/gpu.h"

/* These dispatch a launch or an upload, or let it wait. */
void lf_issue(lf_gpu *gpu, const lf_launch *launch);
void lf_issue_upload(lf_gpu *gpu, void *device, const void *host, size_t bytes);

/* Puts on the stream all that has been gathered or issued. It ends the sequence. */
void lf_settle(lf_gpu *gpu);

/* Settles, and gives the cache every block that iterations hold. */
void lf_forget_sequences(lf_gpu *gpu);

/* Settles, and lets no more launches wait until another iteration begins. */
void lf_end_iteration(lf_gpu *gpu);

loft_status lf_gpu_iterate(lf_backend *self, bool begins);

/* sequence.c. Whether a program's a and b for this function now count among the numbers. */
bool lf_is_number_changing(const lf_gpu *gpu, lf_map function);

/* A launch that points into the struct. A program is not copied with it. */
typedef struct lf_kept_launch {
    lf_launch launch;
    lf_attrs attrs;
    lf_array arrays[LF_MAX_INPUTS + LF_MAX_OUTPUTS];
} lf_kept_launch;

void lf_keep_launch(lf_kept_launch *kept, const lf_launch *launch);

/* A list that stays incomplete once it has lacked memory. */
typedef struct lf_words {
    uint64_t *at;
    size_t count, room;
    bool is_incomplete;
} lf_words;

/* It pads the bytes to whole words. */
void lf_add_words(lf_words *words, const void *bytes, size_t size);

/* Adds all that a graph would depend on, which is all but the numbers. */
void lf_describe_launch(const lf_gpu *gpu, lf_words *description, const lf_launch *launch);

/* Work that waits, in one block for free(). */
typedef struct lf_delayed {
    struct lf_delayed *next;
    size_t first_number; /* among the sequence's words of those */
    void *upload_to;     /* null for a launch */
    size_t upload_bytes;
    lf_kept_launch kept;
    lf_program programs[]; /* and then their operands and instructions */
} lf_delayed;

/* Both add its numbers, and are null for a lack of memory. */
lf_delayed *lf_delay_launch(lf_words *numbers, const lf_launch *launch);
lf_delayed *lf_delay_upload(lf_words *numbers, void *device, const void *host, size_t bytes);

/* With its numbers from the table in the device's memory, or from the host's if that is null. */
void lf_run_delayed(lf_gpu *gpu, lf_delayed *work, const lf_words *numbers, const uint64_t *table);

#endif
