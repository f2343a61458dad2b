/* Pools and their transposes, a vector of channels at a time. Threads share the images. */
#include "core/backend/pixels.h"
#include "core/base/threads.h"
#include "cpu/tuned/streams.h"

typedef struct pooling {
    lf_kernel kernel;
    lf_window window;
    int64_t N, C, H, W, P, Q, chunk_images;
    real *large, *small; /* [N,H,W,C] and [N,P,Q,C] */
    void *winners;
    bool has_wide_winners; /* int64, and not bytes */
} pooling;

INLINE vec_mask load_winners(const pooling *p, int64_t at, int count) {
    if (!p->has_wide_winners)
        return load_bytes((const uint8_t *)p->winners + at, count);
    real_bits narrow[VEC_SIZE] = {0};
    for (int i = 0; i < count; i++)
        narrow[i] = (real_bits)((const int64_t *)p->winners)[at + i];
    vec_mask winners;
    memcpy(&winners, narrow, sizeof winners);
    return winners;
}

INLINE void store_winners(const pooling *p, int64_t at, vec_mask winners, int count) {
    if (!p->has_wide_winners) {
        store_bytes((uint8_t *)p->winners + at, winners, count);
        return;
    }
    real_bits narrow[VEC_SIZE];
    memcpy(narrow, &winners, sizeof narrow);
    for (int i = 0; i < count; i++)
        ((int64_t *)p->winners)[at + i] = narrow[i];
}

INLINE bool spreads(lf_kernel kernel) {
    return kernel == LF_KERNEL_UNPOOL || kernel == LF_KERNEL_AVG_UNPOOL;
}

INLINE void pool_window(const pooling *p, lf_kernel kernel, lf_reach down, lf_reach across,
                        real *image, int64_t out, int count) {
    int64_t S = p->window.size[1];
    real area = (real)(down.counted * across.counted);
    vec result = spreads(kernel) ? load_some(p->small + out, count) : (vec){0};
    vec_mask winner = whole_splat(down.first * S + across.first);
    if (kernel == LF_KERNEL_MAX_POOL)
        result = vec_splat(-(real)__builtin_inf());
    else if (kernel == LF_KERNEL_AVG_UNPOOL)
        result /= area;
    else if (kernel != LF_KERNEL_AVG_POOL)
        winner = load_winners(p, out, count);
    for (int64_t r = down.first; r < down.end; r++) {
        for (int64_t s = across.first; s < across.end; s++) {
            real *pixel = image + ((down.origin + r) * p->W + across.origin + s) * p->C;
            vec x = load_some(pixel, count);
            bool is_shared = kernel == LF_KERNEL_AVG_POOL || kernel == LF_KERNEL_AVG_UNPOOL;
            vec_mask takes = is_shared ? whole_splat(-1) : winner == whole_splat(r * S + s);
            if (kernel == LF_KERNEL_MAX_POOL)
                keep_best(&result, &winner, x, r * S + s);
            else if (spreads(kernel))
                store_some(pixel, x + vec_only(takes, result), count);
            else
                result += vec_only(takes, x);
        }
    }
    if (!spreads(kernel))
        store_some(p->small + out, kernel == LF_KERNEL_AVG_POOL ? result / area : result, count);
    if (kernel == LF_KERNEL_MAX_POOL)
        store_winners(p, out, winner, count);
}

INLINE void pool_image(pooling p, lf_kernel kernel, int64_t n) {
    real *image = p.large + n * p.H * p.W * p.C;
    if (spreads(kernel))
        memset(image, 0, (size_t)(p.H * p.W * p.C) * sizeof(real));
    for (int64_t row = 0, out = n * p.P * p.Q * p.C; row < p.P; row++) {
        lf_reach down = lf_reach_of(&p.window, 0, row, p.H, p.P);
        for (int64_t column = 0; column < p.Q; column++, out += p.C) {
            lf_reach across = lf_reach_of(&p.window, 1, column, p.W, p.Q);
            for (int64_t c = 0; c < p.C; c += VEC_SIZE)
                pool_window(&p, kernel, down, across, image + c, out + c,
                            (int)smaller(VEC_SIZE, p.C - c));
        }
    }
}

/* A 1 x 1 window only applies a ReLU's mask, in either direction. */
static void mask_image(const pooling *p, int64_t n) {
    int64_t size = p->H * p->W * p->C;
    const uint8_t *winners = (const uint8_t *)p->winners + n * size;
    const real *from = (spreads(p->kernel) ? p->small : p->large) + n * size;
    real *to = (spreads(p->kernel) ? p->large : p->small) + n * size;
    for (int64_t i = 0; i < size; i += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, size - i);
        store_some(to + i,
                   vec_only(load_bytes(winners + i, count) == 0, load_some(from + i, count)),
                   count);
    }
}

static void pool_chunk(void *context, int64_t chunk) {
    const pooling *p = context;
    bool is_mask = p->window.size[0] * p->window.size[1] == 1 && p->P == p->H && p->Q == p->W;
    for (int64_t n = chunk * p->chunk_images; n < smaller(p->N, (chunk + 1) * p->chunk_images);
         n++) {
        if (p->kernel == LF_KERNEL_MAX_POOL)
            pool_image(*p, LF_KERNEL_MAX_POOL, n);
        else if (p->kernel == LF_KERNEL_AVG_POOL)
            pool_image(*p, LF_KERNEL_AVG_POOL, n);
        else if (p->kernel == LF_KERNEL_AVG_UNPOOL)
            pool_image(*p, LF_KERNEL_AVG_UNPOOL, n);
        else if (is_mask)
            mask_image(p, n);
        else if (p->kernel == LF_KERNEL_POOL_PICK)
            pool_image(*p, LF_KERNEL_POOL_PICK, n);
        else
            pool_image(*p, LF_KERNEL_UNPOOL, n);
    }
}

loft_status TUNED(pool)(const lf_launch *launch) {
    const lf_array *large = spreads(launch->kernel) ? launch->out[0] : launch->in[0];
    const lf_array *small = spreads(launch->kernel) ? launch->in[0] : launch->out[0];
    const lf_array *winners = launch->kernel == LF_KERNEL_MAX_POOL ? launch->out[1] : launch->in[1];
    const int32_t *size = launch->attrs->window.size;
    if ((int64_t)size[0] * size[1] > INT32_MAX || lf_array_count(large) == 0)
        return LF_DECLINED;
    pooling p = {launch->kernel,
                 launch->attrs->window,
                 large->shape[0],
                 large->shape[1],
                 large->shape[2],
                 large->shape[3],
                 small->shape[2],
                 small->shape[3],
                 .large = large->data,
                 small->data,
                 winners ? winners->data : NULL,
                 winners && winners->dtype == LOFT_I64};
    p.chunk_images = divide_up(STREAM_CHUNK, p.H * p.W * p.C);
    lf_parallel_for(divide_up(p.N, p.chunk_images), pool_chunk, &p);
    return LOFT_OK;
}
