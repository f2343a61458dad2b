#include "meta/unroll/jacobian.h"

#include "core/autodiff/grad.h"
#include "core/autodiff/pass.h"
#include "core/base/threads.h"
#include "meta/unroll/reverse.h"
#include "meta/unroll/unroll.h"

#include "loft/tasks.h"

#include <inttypes.h>

/* A pass through a step's graph costs about as much as running the step this often. */
enum {
    PASS_COST = 2
};

typedef struct sweep {
    const lf_jacobian *jacobian;
    lf_unroll *unroll;
    int64_t steps_run;    /* in the first sweep */
    int64_t rows_passed;  /* each counts once for a step */
    int64_t first, count; /* the rows that share this reverse sweep */
    lf_adjoint *adjoints; /* [count] */
    const lf_step_run *run;
} sweep;

static void report_progress(const sweep *s) {
    const lf_jacobian *j = s->jacobian;
    double all = (double)j->unroll.steps * (double)(1 + PASS_COST * (j->end - j->first));
    if (!lf_status())
        j->progress((double)(s->steps_run + PASS_COST * s->rows_passed) / all, j->unroll.user);
}

static loft_tensor take_step(loft_inner inner, int64_t index, void *user) {
    sweep *s = user;
    const loft_unroll *given = &s->jacobian->unroll;
    if (index == s->steps_run) {
        report_progress(s);
        s->steps_run++;
    }
    return lf_status() ? LOFT_NONE : given->step(inner, index, given->user);
}

/* A row's adjoint starts as its result's gradient for the last state. */
static void seed_row(const sweep *s, int64_t place) {
    LF_FRAME_OR_RETURN(frame, );
    lf_unroll *unroll = s->unroll;
    lf_ref_list state = {0};
    lf_snapshot_restore(&unroll->stage, unroll->last, (lf_stored_state){0}, &state);
    int64_t row = s->first + place;
    loft_tensor result = s->jacobian->result(unroll->inner, row, s->jacobian->unroll.user);
    loft_tensor *grads = LF_SCOPED_ARRAY(loft_tensor, state.count);
    lf_cotangent root;
    bool has_path = false;
    if (grads && !lf_status() && lf_root_of(&root, result, false) && root.node)
        lf_pass_to_targets(&(lf_pass){&root, 1}, state.items, (int)state.count, grads);
    for (size_t i = 0; grads && i < state.count; i++)
        has_path |= grads[i].id != 0;
    if (!has_path)
        LF_FAIL(GRADIENT,
                "measurement %" PRId64 " has no gradient for the trained weights: compute it from "
                "the context, with ops that have derivatives",
                row);
    lf_adjoint_set(&s->adjoints[place], grads, state.count);
    LF_LIST_FREE(state);
}

static void pull_back_row(const sweep *s, int64_t place) {
    LF_FRAME_OR_RETURN(frame, );
    const lf_step_run *run = s->run;
    size_t state = run->leaves.count;
    lf_cotangent *roots = LF_SCOPED_ARRAY(lf_cotangent, run->results.count);
    lf_ref *targets = LF_SCOPED_ARRAY(lf_ref, state + 1);
    loft_tensor *grads = LF_SCOPED_ARRAY(loft_tensor, state + 1);
    if (!roots || !targets || !grads)
        return;
    for (size_t i = 0; i < state; i++)
        targets[i] = run->leaves.items[i];
    targets[state] = *s->jacobian->leaf;
    lf_adjoint *adjoint = &s->adjoints[place];
    lf_pass pass = {roots, lf_adjoint_roots(adjoint, run, roots), .boundary = run->boundary};
    lf_pass_to_targets(&pass, targets, (int)state + 1, grads);
    lf_adjoint_set(adjoint, grads, state);
    if (grads[state].id && !lf_status())
        s->jacobian->take(s->first + place, grads[state], s->jacobian->unroll.user);
}

static int64_t passes_at_once(const sweep *s) {
    return s->unroll->more_passes < s->count ? s->unroll->more_passes + 1 : s->count;
}

static loft_tensor pull_back_share(loft_task *task, void *user) {
    const sweep *s = user;
    for (int64_t place = loft_task_index(task); place < s->count; place += passes_at_once(s))
        pull_back_row(s, place);
    return LOFT_NONE;
}

/* The passes are no part of the step, so they are outside its journal. */
static void pull_back_rows(const lf_step_run *run, void *user) {
    sweep *s = user;
    s->run = run;
    lf_overlay *journal = lf_journal_suspend();
    loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = pull_back_share, .user = s,
                                .count = passes_at_once(s), .key = loft_key_from(1)));
    lf_journal_resume(journal);
    s->rows_passed += s->count;
    report_progress(s);
}

static void sweep_back(sweep *s) {
    LF_FRAME_OR_RETURN(frame, );
    s->adjoints = LF_SCOPED_ARRAY(lf_adjoint, s->count);
    if (!s->adjoints)
        return;
    for (int64_t place = 0; place < s->count; place++)
        seed_row(s, place);
    lf_reverse_steps(s->unroll, s->unroll->last, pull_back_rows, s);
    for (int64_t place = 0; place < s->count; place++)
        lf_adjoint_set(&s->adjoints[place], NULL, 0);
}

static void run_sweeps(sweep *s) {
    lf_unroll *unroll = s->unroll;
    int64_t end = s->jacobian->end;
    unroll->more_rows = end - s->first - 1;
    unroll->more_passes = lf_thread_count() - 1;
    unroll->last = lf_reach(unroll, unroll->options.steps, lf_watch_step);
    for (; s->first < end && unroll->last && !lf_status(); s->first += s->count) {
        s->count = unroll->more_rows < end - s->first ? unroll->more_rows + 1 : end - s->first;
        sweep_back(s);
    }
}

void lf_run_jacobian(loft_inner inner, const lf_jacobian *jacobian) {
    LF_FRAME_OR_RETURN(frame, );
    sweep s = {jacobian, .first = jacobian->first};
    loft_unroll options = jacobian->unroll;
    options.step = take_step;
    options.user = &s;
    s.unroll = lf_unroll_new(inner, &options);
    if (s.unroll && lf_start_steps(s.unroll)) {
        run_sweeps(&s);
        lf_leave_steps(s.unroll);
    }
    lf_object_release(s.unroll);
}
