/* Marking an iteration. The mark is an object of the innermost scope, and ends with it. */
#include "core/base/pool.h"
#include "core/device/device.h"
#include "core/graph/scope.h"

static const lf_type mark_type = {"iteration"};

typedef struct mark {
    lf_object object;
    lf_backend *backend; /* null until it has begun */
} mark;

/* A failure here ends the device, so the next call on it reports that. */
static void end_iteration(void *object) {
    mark *m = object;
    if (m->backend)
        m->backend->iterate(m->backend, false);
    lf_pool_give(m, sizeof *m);
}

loft_status loft_mark_iteration(loft_device device) {
    LF_ENTER();
    if (lf_status() || !lf_check_device(device) || !lf_check_scope(lf_thread.now.scope) ||
        device.id == 0)
        return lf_status();
    lf_backend *gpu = lf_backend_of(device.id);
    mark *m = lf_object_new(sizeof *m, end_iteration);
    if (m && lf_wrap_object(m, &mark_type) && lf_check_backend(gpu, gpu->iterate(gpu, true)))
        m->backend = gpu;
    return lf_status();
}
