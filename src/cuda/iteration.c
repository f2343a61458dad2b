#include "cuda/iteration.h"

#include "cuda/gather.h"

#include <stdlib.h>
#include <string.h>

/* New weights lie beside the old ones, so a loop has two sequences that take turns, and more if it
 * has read-outs or several kinds of iteration. */
enum {
    MOST_SEQUENCES = 32,
    LARGEST_UPLOAD = 64 << 10, /* that counts among the numbers */
    MOST_WORDS = 4 << 20       /* of a description, which is some 100,000 launches */
};

/* One that has run without a failure, so its plans are made and its workspaces wait for it. */
typedef struct sequence {
    struct sequence *next;
    bool matches;      /* the present one, so far */
    bool has_no_graph; /* for good */
    cudaGraphExec_t graph;
    uint64_t *table; /* in the device's memory */
    size_t count;
    uint64_t description[];
} sequence;

typedef struct lf_iterations {
    int depth;
    int64_t count;
    int64_t frees;   /* the allocator's, when `known` was last checked */
    sequence *known; /* the last to be used comes first */
    lf_store workspaces, tables;

    /* Of the present sequence. */
    lf_words description, numbers;
    lf_delayed *waiting, *last_waiting;
    bool is_new;
} iterations;

static void drop_sequences(lf_gpu *gpu, sequence **from) {
    for (sequence *s; (s = *from); free(s)) {
        *from = s->next;
        if (s->graph)
            cudaGraphExecDestroy(s->graph);
        if (s->table)
            lf_gpu_give(gpu, s->table);
    }
}

static void drop_waiting(lf_gpu *gpu) {
    iterations *it = gpu->iterations;
    for (lf_delayed *work; (work = it->waiting); free(work))
        it->waiting = work->next;
    gpu->is_behind = false;
}

static void run_waiting(lf_gpu *gpu, const uint64_t *table) {
    iterations *it = gpu->iterations;
    for (lf_delayed *work = it->waiting; work && gpu->status == LOFT_OK; work = work->next)
        lf_run_delayed(gpu, work, &it->numbers, table);
}

/* From here on, the sequence's launches do not wait. */
static void catch_up(lf_gpu *gpu) {
    gpu->iterations->is_new = true;
    if (!gpu->is_behind)
        return;
    bool was_late = lf_gpu_begin_late_work(gpu);
    run_waiting(gpu, NULL);
    lf_gpu_end_late_work(gpu, was_late);
    drop_waiting(gpu);
}

/* Whether a known sequence goes on as the description does, from the word `first`. */
static bool still_matches(lf_gpu *gpu, size_t first) {
    iterations *it = gpu->iterations;
    lf_words *own = &it->description;
    if (first == 0 && it->frees != gpu->frees) /* a graph may name what has been freed */
        drop_sequences(gpu, &it->known);
    it->frees = first == 0 ? gpu->frees : it->frees;
    own->is_incomplete |= own->count > MOST_WORDS || it->frees != gpu->frees;
    bool any = false;
    for (sequence *s = it->known; s && !it->is_new && !own->is_incomplete; s = s->next) {
        s->matches = (first == 0 || s->matches) && s->count >= own->count &&
                     !memcmp(s->description + first, own->at + first,
                             (own->count - first) * sizeof *own->at);
        any |= s->matches;
    }
    return any;
}

/* False for null, once all earlier work is on the stream. */
static bool let_wait(lf_gpu *gpu, lf_delayed *work) {
    iterations *it = gpu->iterations;
    if (!work) {
        catch_up(gpu);
        return false;
    }
    *(it->waiting ? &it->last_waiting->next : &it->waiting) = work;
    it->last_waiting = work;
    gpu->is_behind = true;
    return true;
}

void lf_issue(lf_gpu *gpu, const lf_launch *launch) {
    iterations *it = gpu->iterations;
    if (!gpu->iteration || gpu->status != LOFT_OK) {
        lf_gpu_dispatch(gpu, launch);
        return;
    }
    size_t first = it->description.count;
    lf_describe_launch(gpu, &it->description, launch);
    if (!let_wait(gpu, still_matches(gpu, first) ? lf_delay_launch(&it->numbers, launch) : NULL))
        lf_gpu_dispatch(gpu, launch);
    it->description.is_incomplete |= gpu->status != LOFT_OK;
}

/* One that comes before any launch need not be a part of the sequence. */
void lf_issue_upload(lf_gpu *gpu, void *device, const void *host, size_t bytes) {
    iterations *it = gpu->iterations;
    lf_gather_flush(gpu);
    if (!gpu->iteration || it->description.count == 0 || bytes > LARGEST_UPLOAD) {
        lf_settle(gpu);
        lf_gpu_upload(gpu, device, host, bytes);
        return;
    }
    size_t first = it->description.count;
    uint64_t words[] = {LF_TRANSFER, (uintptr_t)device, bytes};
    lf_add_words(&it->description, words, sizeof words);
    bool matches = still_matches(gpu, first);
    if (!let_wait(gpu, matches ? lf_delay_upload(&it->numbers, device, host, bytes) : NULL))
        lf_gpu_upload(gpu, device, host, bytes);
}

/* Takes it out of the list. Null unless all of one waits. */
static sequence *take_match(iterations *it) {
    for (sequence **link = &it->known; *link && !it->is_new; link = &(*link)->next) {
        sequence *s = *link;
        if (s->matches && s->count == it->description.count) {
            *link = s->next;
            return s;
        }
    }
    return NULL;
}

/* Null for a lack of memory. */
static sequence *new_sequence(const lf_words *description) {
    size_t bytes = description->count * sizeof *description->at;
    sequence *s = description->is_incomplete ? NULL : malloc(sizeof *s + bytes);
    if (s) {
        *s = (sequence){.count = description->count};
        memcpy(s->description, description->at, bytes);
    }
    return s;
}

static void remember(lf_gpu *gpu, sequence *s) {
    iterations *it = gpu->iterations;
    s->next = it->known;
    it->known = s;
    for (int count = 1; s->next && count < MOST_SEQUENCES; count++)
        s = s->next;
    drop_sequences(gpu, &s->next);
}

/* Nothing runs while it records, so after a failure the launches can still be made one by one. */
static void make_graph(lf_gpu *gpu, sequence *s) {
    iterations *it = gpu->iterations;
    s->table = lf_gpu_take_apart(gpu, &it->tables, it->numbers.count * sizeof *s->table);
    if (lf_gpu_begin_graph(gpu))
        run_waiting(gpu, s->table);
    s->graph = lf_gpu_end_graph(gpu);
    s->has_no_graph = !s->graph;
    gpu->status = gpu->usage.health;
}

static void run_graph(lf_gpu *gpu, sequence *s) {
    const lf_words *numbers = &gpu->iterations->numbers;
    bool was_late = lf_gpu_begin_late_work(gpu);
    if (!s->graph && !s->has_no_graph)
        make_graph(gpu, s);
    if (s->graph) {
        lf_gpu_upload(gpu, s->table, numbers->at, numbers->count * sizeof *numbers->at);
        lf_gpu_launched(gpu, cudaGraphLaunch(s->graph, gpu->stream), "an iteration's graph");
        drop_waiting(gpu);
    }
    lf_gpu_end_late_work(gpu, was_late);
}

void lf_settle(lf_gpu *gpu) {
    iterations *it = gpu->iterations;
    lf_gather_flush(gpu);
    if (!it)
        return;
    sequence *s = it->waiting ? take_match(it) : NULL;
    if (s)
        run_graph(gpu, s);
    else if (it->description.count > 0)
        s = new_sequence(&it->description);
    catch_up(gpu);
    if (s)
        remember(gpu, s);
    it->description = (lf_words){it->description.at, .room = it->description.room};
    it->numbers = (lf_words){it->numbers.at, .room = it->numbers.room};
    it->is_new = false;
}

void lf_forget_sequences(lf_gpu *gpu) {
    lf_settle(gpu);
    lf_gpu_end_retirement(gpu);
    if (!gpu->iterations)
        return;
    drop_sequences(gpu, &gpu->iterations->known);
    lf_store_empty(gpu, &gpu->iterations->workspaces);
    lf_store_empty(gpu, &gpu->iterations->tables);
}

/* Without pooling no address would come again, and a replay has a graph of its own. */
static void begin(lf_gpu *gpu) {
    iterations *it = gpu->iterations ? gpu->iterations : calloc(1, sizeof *it);
    gpu->iterations = it;
    if (!it)
        lf_gpu_fail(gpu, LOFT_ERROR_MEMORY, "no memory");
    if (!it || gpu->status != LOFT_OK || it->depth++ > 0 || gpu->open_store ||
        !gpu->host->is_pooling())
        return;
    lf_settle(gpu);
    gpu->iteration = ++it->count;
    gpu->workspace_store = &it->workspaces;
}

void lf_end_iteration(lf_gpu *gpu) {
    lf_settle(gpu);
    gpu->iteration = 0;
    gpu->workspace_store = NULL;
    lf_gpu_end_retirement(gpu);
}

loft_status lf_gpu_iterate(lf_backend *self, bool begins) {
    lf_gpu *gpu = lf_gpu_enter(self);
    if (begins)
        begin(gpu);
    else if (--gpu->iterations->depth == 0)
        lf_end_iteration(gpu);
    return lf_gpu_leave(gpu);
}
