/* Takes a group norm to its kernel one image at a time. An image stays in the cache from the scan
 * that sums it to the scan that writes it. */
#include "core/base/threads.h"
#include "cpu/cpu.h"

#include <stdatomic.h>

enum {
    CHUNK_ELEMENTS = 1 << 15 /* that are worth handing to another thread */
};

typedef struct batch {
    const lf_launch *launch;
    lf_cpu_kernel *tuned, *reference;
    int64_t images, chunk_images;
    _Atomic loft_status status;
} batch;

/* Every array of a group norm has the images on its first axis. */
static void narrow_to_image(const lf_array **arrays, int count, int64_t image, lf_array *copies) {
    for (int i = 0; i < count; i++) {
        if (!arrays[i] || arrays[i]->rank == 0 || arrays[i]->shape[0] == 1)
            continue;
        copies[i] = *arrays[i];
        copies[i].data =
            (char *)copies[i].data + image * copies[i].stride[0] * lf_dtype_size(copies[i].dtype);
        copies[i].shape[0] = 1;
        arrays[i] = &copies[i];
    }
}

static void run_chunk(void *context, int64_t chunk) {
    batch *b = context;
    int64_t first = chunk * b->chunk_images;
    for (int64_t image = first; image < b->images && image < first + b->chunk_images; image++) {
        lf_launch own = *b->launch;
        lf_array inputs[LF_MAX_INPUTS], outputs[LF_MAX_OUTPUTS];
        narrow_to_image(own.in, LF_MAX_INPUTS, image, inputs);
        narrow_to_image(own.out, LF_MAX_OUTPUTS, image, outputs);
        loft_status status = b->tuned ? b->tuned(&own) : LF_DECLINED;
        if (status == LF_DECLINED)
            status = b->reference(&own);
        if (status != LOFT_OK)
            b->status = status;
    }
}

bool lf_is_group_norm(const lf_launch *launch) {
    return launch->kernel >= LF_KERNEL_NORM_STATS && launch->kernel <= LF_KERNEL_NORM_GRAD2 &&
           launch->attrs->norm.groups > 0;
}

loft_status lf_run_by_image(lf_cpu_kernel *tuned, lf_cpu_kernel *reference,
                            const lf_launch *launch) {
    const lf_array *x = launch->in[launch->kernel >= LF_KERNEL_NORM_GRAD ? 1 : 0];
    int64_t images = x->shape[0], elements = lf_array_count(x);
    batch b = {launch, tuned, reference, images, 1 + CHUNK_ELEMENTS * images / (elements + 1)};
    lf_parallel_for((images + b.chunk_images - 1) / b.chunk_images, run_chunk, &b);
    return b.status;
}
