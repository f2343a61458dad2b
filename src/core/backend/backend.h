/* The interface between the core and a device: memory, and one kernel for each entry below.
 *
 * The core checks shapes and types, allocates the outputs and puts inputs in the memory order
 * that a kernel asks for. It launches nothing whose outputs are all empty, but a summed axis can
 * have size 0. Shapes are logical and PyTorch's; the letters are the same everywhere:
 *
 *   N images   C input channels   H x W input pixels    R x S window   G groups
 *              K output channels  P x Q output pixels
 *
 * An "image" is [N,C,H,W], dense in the order N,H,W,C. A "filter" is [K,C/G,R,S], dense in the
 * order R,S,C/G,K. The stride of an axis of size 1 means nothing. "Broadcast" means aligned at
 * the last axis, with axes that are missing or of size 1 repeated. A name with `?` can be null.
 * An `addend` has any strides, is broadcast to the first output and added to it; it can be the
 * very memory of that output, in the same order. */
#ifndef LF_BACKEND_H
#define LF_BACKEND_H

#include "core/backend/dtype.h"

/* Elements in a device's memory. Strides count elements and are never negative. */
typedef struct lf_array {
    void *data;
    loft_dtype dtype;
    int rank;
    int64_t lane_stride; /* from one lane's elements to the next's; 0 if the lanes share them */
    int64_t shape[LOFT_MAX_RANK];
    int64_t stride[LOFT_MAX_RANK];
    int device;
} lf_array;

/* The functions of LF_KERNEL_MAP, of inputs x, y, z and the attributes a, b. All take floats, and
 * a NaN in an input that reaches the result gives NaN. "Any" also take int64 and bool. */
typedef enum lf_map {
    LF_MAP_FILL,   /* a; no inputs; any */
    LF_MAP_COPY,   /* x, converted to the output's type; any. To int64: truncated, saturated,
                      NaN as 0. To bool: x != 0 */
    LF_MAP_AFFINE, /* a x + b; int64 too, where a and b are whole */
    LF_MAP_POWER,  /* x^a */
    LF_MAP_ONE_MINUS_POWER, /* 1 - x^a, accurate near x = 1 */
    LF_MAP_CLAMP,           /* min(max(x, a), b) */
    LF_MAP_SQRT,
    LF_MAP_RSQRT,
    LF_MAP_EXP,
    LF_MAP_LOG,
    LF_MAP_LOG1P,
    LF_MAP_SIN,
    LF_MAP_COS,
    LF_MAP_ERF,
    LF_MAP_BELL, /* exp(-x^2), without the rounding of the square */
    LF_MAP_FLOOR,
    LF_MAP_ABS,
    LF_MAP_SIGN, /* -1, 0 or 1; 0 for NaN, as in PyTorch */
    LF_MAP_TANH,
    LF_MAP_SIGMOID,
    LF_MAP_SOFTPLUS,  /* log(1 + exp(x)), without overflow */
    LF_MAP_GELU,      /* its derivative of the order a, where 0 is GELU itself */
    LF_MAP_TANH_GELU, /* GELU with a tanh in place of the error function */
    LF_MAP_SILU,      /* x sigmoid(x), as a product of LF_MAP_WEIGH */
    LF_MAP_ELU,       /* x where x > 0, else a (exp(x) - 1) */
    LF_MAP_RELU,
    LF_MAP_ISFINITE,        /* bool */
    LF_MAP_ADD,             /* a x + b y; int64 too, where a and b are whole */
    LF_MAP_MUL,             /* a x y; int64 too, where a is whole */
    LF_MAP_WEIGH,           /* a x y, but 0 times an infinity is 0 */
    LF_MAP_HYPOT,           /* sqrt((a x)^2 + (b y)^2), whose squares need not fit the type */
    LF_MAP_DIV,             /* x / y */
    LF_MAP_DIV_OR_ZERO,     /* x / y, and 0 where y is 0 */
    LF_MAP_POW,             /* x^y */
    LF_MAP_MINIMUM,         /* any */
    LF_MAP_MAXIMUM,         /* any */
    LF_MAP_GATE,            /* 0 where y <= 0, else x: the slope of ReLU, applied to x */
    LF_MAP_TANH_SLOPE,      /* a x / cosh(b y)^2, as a product of LF_MAP_WEIGH; it ignores z */
    LF_MAP_LEAK,            /* x where y > 0, else a x */
    LF_MAP_SILU_SLOPE,      /* x times SiLU's slope at y, as a product of LF_MAP_WEIGH */
    LF_MAP_GELU_SLOPE,      /* x times GELU's derivative at y, of the order a >= 1 */
    LF_MAP_TANH_GELU_SLOPE, /* the same for LF_MAP_TANH_GELU, where a is 1 or 2 */
    LF_MAP_ELU_SLOPE,       /* b x where y > 0, else a x exp(y) */
    LF_MAP_TIMES_SIN,       /* a x sin(y) */
    LF_MAP_TIMES_COS,       /* a x cos(y) */
    LF_MAP_DIFFERS,         /* 0 where x and y are equal or both NaN, else 1 */
    LF_MAP_EQUAL,           /* bool; any */
    LF_MAP_NOT_EQUAL,       /* bool; any */
    LF_MAP_LESS,            /* bool; any */
    LF_MAP_LESS_EQUAL,      /* bool; any */
    LF_MAP_ADD_PRODUCT,     /* a x + b y z */
    LF_MAP_WHERE,           /* y where the bool x is true, else z; any */
    LF_MAP_COUNT
} lf_map;

/* A sliding window. Each pair is (vertical, horizontal). Pools have dilation 1 and one group. */
typedef struct lf_window {
    int32_t size[2], stride[2], pad[2], dilation[2];
    int32_t groups;
    /* These are the pools' alone, and core/backend/pixels.h has their exact meaning. */
    bool rounds_up; /* the last window can hang over the padding */
    bool skips_pad; /* an average does not count the padding */
    bool adapts;    /* the windows divide the image among P x Q, and `size` is only a bound */
} lf_window;

/* What a sample finds outside the image. */
typedef enum lf_outside {
    LF_ZEROS,
    LF_BORDER,
    LF_REFLECTION /* coordinates are mirrored at -1 and 1, and then as LF_BORDER */
} lf_outside;

/* Reading an image between its pixels. Each pair is (vertical, horizontal). The coordinate c stands
 * for the pixel (c + shift) scale + offset. */
typedef struct lf_sample_attrs {
    double shift, scale[2], offset;
    lf_outside outside;
    bool nearest;  /* in place of bilinear */
    bool slope[2]; /* a bilinear sample's derivative in that coordinate, in place of its value */
} lf_sample_attrs;

typedef struct lf_map_attrs {
    lf_map function;
    double a, b;
} lf_map_attrs;

typedef struct lf_sum_attrs {
    double scale, offset;
} lf_sum_attrs;

typedef struct lf_axis_attrs {
    int axis; /* never negative */
    bool from_end;
    const char *noun; /* what an error calls a bad index, if not "index" */
} lf_axis_attrs;

typedef enum lf_law {
    LF_UNIFORM, /* on [0, 1) */
    LF_NORMAL   /* with mean 0 and variance 1 */
} lf_law;

typedef struct lf_random_attrs {
    lf_law law;
    uint64_t key, stream;
    bool per_lane; /* lane l uses stream + l */
} lf_random_attrs;

typedef struct lf_norm_attrs {
    double eps;
    /* An unpadded max-pool whose stride is its size, with R S < LF_NO_WINNER; 1 x 1 for none. */
    lf_window pool;
    bool relu;
    /* These two are the CPU's alone. */
    bool averages;  /* the pool is an average, after the ReLU, and its windows cover the image */
    int32_t groups; /* of a group norm; 0 for batch norm */
} lf_norm_attrs;

/* A first layer's convolution, which has few input channels, and what follows it. */
typedef struct lf_stem_attrs {
    lf_window window; /* with one group */
    bool pools;       /* a 2 x 2 max-pool whose stride is 2 */
    bool relu;
} lf_stem_attrs;

/* The most elements of a stem's patch. */
enum {
    LF_MOST_TAPS = 32
};

/* The rows of a batch norm's statistics. */
typedef enum lf_stat {
    LF_STAT_MEAN,
    LF_STAT_REMAINDER, /* what rounding took from the mean */
    LF_STAT_DEVIATION, /* the root of the biased variance */
    LF_STAT_COUNT
} lf_stat;

typedef struct lf_row_norm_attrs {
    double eps;
    bool centres; /* a layer norm does, and an RMS norm does not */
} lf_row_norm_attrs;

/* The inputs of a row norm's derivatives. The first has those up to the addend. */
enum {
    LF_ROW_G,
    LF_ROW_X,
    LF_ROW_GAMMA,
    LF_ROW_ADDEND,
    LF_ROW_U,
    LF_ROW_P,
    LF_ROW_Q,
    LF_ROW_INPUTS
};

typedef struct lf_attend_attrs {
    lf_random_attrs draws; /* uniform, for the dropout */
    double scale, dropout;
    bool causal;
} lf_attend_attrs;

/* The inputs of attention's kernels. Those that a kernel does not read are null. An output of a
 * derivative has the number of the input whose gradient it is. */
enum {
    LF_ATTEND_Q,
    LF_ATTEND_K,
    LF_ATTEND_V,
    LF_ATTEND_M,
    LF_ATTEND_G,
    LF_ATTEND_HIDDEN,
    LF_ATTEND_DQ,
    LF_ATTEND_DK,
    LF_ATTEND_DV,
    LF_ATTEND_DM,
    LF_ATTEND_INPUTS
};

/* A kernel's constants. Each kernel names the member that it reads. */
typedef union lf_attrs {
    lf_map_attrs map;
    lf_sum_attrs sum;
    lf_axis_attrs along;
    lf_random_attrs random;
    lf_window window;
    lf_sample_attrs sample;
    bool transposes;
    lf_norm_attrs norm;
    lf_stem_attrs stem;
    lf_row_norm_attrs row_norm;
    lf_attend_attrs attend;
    const struct lf_program *program;
} lf_attrs;

/* `winners` has the shape and order of a pool's output, and gives the position r S + s of each
 * window's first maximum in row-major order; a NaN beats every number. Its elements are bytes
 * (with the type tag LOFT_BOOL), or int64 if R S > LF_NO_WINNER. Among bytes, LF_NO_WINNER marks
 * an output that a ReLU set to zero. */
enum {
    LF_NO_WINNER = 255
};

typedef enum lf_kernel {
    /* x?, y?, z? -> out. attrs.map of the broadcast inputs. Everything has any strides, and out
     * can be the very memory of an input with the same shape and order. */
    LF_KERNEL_MAP,
    /* x, y? -> out: attrs.sum.scale times the sum of x (or of x y, with y broadcast to x) over the
     * axes where out, of x's rank, has size 1. Any strides. Floats, and int64 with a scale of 1 and
     * no y. The error of a float sum must not grow in proportion to its length, and a float32
     * sum overflows only if its result does. */
    LF_KERNEL_SUM,
    /* x -> out: as LF_KERNEL_SUM, for sqrt(scale sum(x^2) + offset), whose squares need not fit the
     * type. Floats. */
    LF_KERNEL_LENGTH,
    /* x -> out: as LF_KERNEL_SUM, for the maximum. Floats and int64; NaN wins. */
    LF_KERNEL_MAX,
    /* The same for the minimum, of floats alone. */
    LF_KERNEL_MIN,
    /* x -> int64 out, of x's rank with size 1 on attrs.along: the first maximum; NaN wins. Any
     * strides. Floats and int64. */
    LF_KERNEL_ARGMAX,
    /* x -> int64 out, of x's shape but no longer on attrs.along: the places of the least elements
     * in order, or with `from_end` of the greatest. NaN is greatest, and equal elements keep their
     * order. Any strides. Floats and int64. */
    LF_KERNEL_SORT,
    /* x -> out: running sums on attrs.along. Any strides. Floats
     * and int64. */
    LF_KERNEL_CUMSUM,
    /* x, index -> out, of index's shape: torch.gather on attrs.along. On the other axes index
     * is no larger than x. Any strides and type. Fails with LOFT_ERROR_INDEX. */
    LF_KERNEL_GATHER,
    /* base, index, source -> out, of base's shape: torch.scatter_add on attrs.along, adding in
     * index's logical order. index and source have one shape, no larger than base on the other
     * axes. out can be the very memory of base, and then only the indexed elements are touched. Any
     * strides. Floats and int64. Fails with LOFT_ERROR_INDEX. */
    LF_KERNEL_SCATTER_ADD,
    /* -> out, dense in logical order: draws that core/backend/philox.h defines from attrs.random.
     * Floats. */
    LF_KERNEL_RANDOM,

    /* x [..., M, L], y [..., L, N], addend? -> out [..., M, N], dense in logical order. The
     * inputs have any strides, and their leading axes are broadcast to out's. */
    LF_KERNEL_MATMUL,
    /* a [..., M, M] -> factors [..., M, M], int64 pivots [..., M, 1], all dense in logical order:
     * Gaussian elimination, whose step k exchanges the rows k and pivots[k]. The factors are U, and
     * below it L without its diagonal of ones. Fails with LOFT_ERROR_SOLVER for a pivot that
     * lf_is_lost_pivot refuses. */
    LF_KERNEL_LU,
    /* factors, pivots, b [..., M, N] -> x [..., M, N], all dense in logical order: a x = b, or with
     * attrs.transposes a' x = b. The leading axes of the first two are broadcast to b's. */
    LF_KERNEL_SOLVE,
    /* image x, filter w, addend? -> image [N,K,P,Q]: cross-correlation with attrs.window. */
    LF_KERNEL_CONV,
    /* image gy [N,K,P,Q], filter w, addend? -> image [N,C,H,W]: the gradient of CONV's x. */
    LF_KERNEL_CONV_INPUT,
    /* image x, image gy, addend? -> filter: the gradient of CONV's w. */
    LF_KERNEL_CONV_WEIGHT,

    /* image x -> image y [N,C,P,Q], winners. Padding never wins. attrs.window. */
    LF_KERNEL_MAX_POOL,
    /* image x, winners -> image [N,C,P,Q]: x at each winner, or 0 for none. attrs.window. */
    LF_KERNEL_POOL_PICK,
    /* image g [N,C,P,Q], winners -> image [N,C,H,W]: the transpose of POOL_PICK. */
    LF_KERNEL_UNPOOL,
    /* image x -> image [N,C,P,Q]: each window's mean. attrs.window. */
    LF_KERNEL_AVG_POOL,
    /* image g [N,C,P,Q] -> image [N,C,H,W]: the transpose of AVG_POOL. */
    LF_KERNEL_AVG_UNPOOL,
    /* image x, rows [N,P,Q], columns [N,P,Q] -> image [N,C,P,Q]: x at those coordinates, which have
     * any strides. core/backend/pixels.h finds the weights from attrs.sample. */
    LF_KERNEL_SAMPLE,
    /* image g [N,C,P,Q], rows, columns -> image [N,C,H,W]: the transpose of SAMPLE. */
    LF_KERNEL_UNSAMPLE,

    /* Batch norm, fused with what follows it. Vectors [C] and stats [3,C] are dense. Below, per
     * channel: <v> is the mean of v over the M = N H W pixels, r = (variance + eps)^-1/2,
     * h = (x - mean) r, and D(v) = v - <v> - h <v h>. The constants are attrs.norm. pick and unpool
     * are POOL_PICK and UNPOOL, or the identity where winners is null. An average pool's winners
     * have x's shape, and are those of the ReLU alone.
     *
     * In a group norm each image is a batch of its own, with its own vectors and stats: they are
     * [N,C] and [N,3,C], and an addend has all four axes. <v> is then also over the channels of a
     * group, and [v] stays the sum over one channel's pixels. */

    /* image x -> stats, with the rows of lf_stat. They are accurate when |mean| >> deviation, and
     * when the variance does not fit the type. The deviation can be lost where eps dwarfs its
     * square. */
    LF_KERNEL_NORM_STATS,
    /* image x, stats, gamma, beta, image residual? -> image y, winners?
     * y = pool(gamma h + beta + residual), then the ReLU if there is one. winners is null exactly
     * when there is neither a pool nor a ReLU. */
    LF_KERNEL_NORM,
    /* image gy, image x, stats, gamma, winners?, addend? -> image gx?, ggamma, gbeta.
     * With g = unpool(gy) and G = gamma g: gx = r D(G), ggamma = [g h], gbeta = [g]. */
    LF_KERNEL_NORM_GRAD,
    /* The gradient of <u, gx> + <p, ggamma> + <q, gbeta>, where a null gy, u, p or q is zero:
     * image gy?, image x, stats, gamma, winners?, addend?, image u?, p?, q?
     *     -> image for_x?, image for_gy?, for_gamma.
     * With T = <u G> - <u> <G> - <u h> <G h>:
     *     for_x = r D(p g) - r^2 (<u h> D(G) + <G h> D(u) + T h)
     *     for_gy = pick(gamma r D(u) + p h + q)
     *     for_gamma = r [g D(u)] */
    LF_KERNEL_NORM_GRAD2,

    /* A stem, on the CPU alone and in float32. The constants are attrs.stem. A patch is the D = R S
     * C elements of x that one pixel of the convolution reads, in a filter's order, and then a 1.
     * So `weights` [D + 1, K] ends with a bias. All arrays but x, y and winners are dense in
     * logical order. */

    /* x [N,C,H,W], with any strides -> centred, float64 means [2, D], float64 covariance [D, D].
     * `centred` is x with its padding, less about the mean of each channel. The means are those of
     * its patches and of x's. The covariance is biased. */
    LF_KERNEL_PATCH_MOMENTS,
    /* centred, weights -> image y, winners?: as LF_KERNEL_NORM, for pool(patches weights). */
    LF_KERNEL_STEM,
    /* centred, weights, winners? -> image y: pick(patches weights). */
    LF_KERNEL_STEM_PICK,
    /* centred, image gy, winners? -> weights: patches' unpool(gy), the transpose of STEM_PICK. */
    LF_KERNEL_STEM_WEIGHT,

    /* Softmax over the last axis, of arrays that are dense in logical order. A row of -inf has p =
     * 0, and logits of +inf share their row. Where one p is near 1, no result loses digits to 1 -
     * p. */

    /* x [..., C] -> p, log_p?, log_total? [..., 1]: softmax, log-softmax and logsumexp. */
    LF_KERNEL_SOFTMAX,
    /* p, v -> v - sum(p v), where p is a softmax. Where p is 0, an infinite v gives 0. */
    LF_KERNEL_CENTRE,
    /* p, v -> v - p sum(v): the transpose of CENTRE. */
    LF_KERNEL_BALANCE,
    /* logits [N,C], int64 labels [N] -> loss [N], p [N,C], miss [N,C]:
     * p = softmax(logits), loss = -log p[label], miss = p - one_hot(label). Fails with
     * LOFT_ERROR_INDEX. */
    LF_KERNEL_CROSS_ENTROPY,

    /* Layer or RMS norm over the last axis. The constants are attrs.row_norm, and
     * all arrays are dense in logical order. The letters are batch norm's, but <v> is the mean of a
     * row, and [v] the sum over the rows. Without centring, the mean of x and the term <v> of D(v)
     * count as 0. Neither a square nor a sum need fit the type. */

    /* x [..., C], gamma [C], beta [C] -> gamma h + beta. */
    LF_KERNEL_ROW_NORM,
    /* g, x, gamma, addend? -> gx?, ggamma?, gbeta?: as LF_KERNEL_NORM_GRAD. */
    LF_KERNEL_ROW_NORM_GRAD,
    /* g, x, gamma, addend?, u?, p?, q? -> for_x?, for_g?, for_gamma?: as LF_KERNEL_NORM_GRAD2, with
     * T = <u D(G)>. */
    LF_KERNEL_ROW_NORM_GRAD2,

    /* x [..., D], cosines, sines -> out: the halves a and b of each row become a cosines - b sines
     * and b cosines + a sines. With attrs.transposes the sines change their sign. The tables are
     * broadcast to [..., D / 2]. Any strides. */
    LF_KERNEL_ROTARY,

    /* Attention. The constants are attrs.attend. No input is empty, and all
     * arrays have any strides. Q is [..., H, L, D], K [..., H / n, S, D] and V [..., H / n, S, E],
     * where n heads in a row share theirs. The mask M and the bool `hidden` are [..., H, L or 1,
     * S]. For each head, with s the scale, * the elementwise product and centre as in
     * LF_KERNEL_CENTRE:
     *
     *     P = softmax(s Q K' + M), where a hidden score is -inf, as is a later key's if causal
     *     W = 1 / (1 - dropout) where a float32 draw [..., H, L, S] is at least dropout, else 0
     *     A = centre(P, W * (G V'))        R = P * A
     *
     * An output is summed over the heads, or the rows, that share it. The workspace is linear in S.
     */

    /* Q, K, V, M?, hidden? -> (P * W) V. */
    LF_KERNEL_ATTEND,
    /* Those and G, the gradient of the result -> gQ?, gK?, gV?, gM?:
     *     gQ = s R K        gK = s R' Q        gV = (P * W)' G        gM = R */
    LF_KERNEL_ATTEND_GRAD,
    /* Those and dQ?, dK?, dV?, dM? -> for_Q?, for_K?, for_V?, for_M?, for_G?: the gradient of
     * <dQ, gQ> + <dK, gK> + <dV, gV> + <dM, gM>, where null is zero. With
     *     C = centre(P, s dQ K' + s Q dK' + dM)        dR = P * centre(P, C * A + W * (G dV')):
     *     for_Q = s (dR K + R dK)        for_V = (P * C * W)' G        for_M = dR
     *     for_K = s (dR' Q + R' dQ)      for_G = (P * C * W) V + (P * W) dV */
    LF_KERNEL_ATTEND_GRAD2,

    /* attrs.program, which core/backend/program.h defines, on the memory that it names. out[0] is
     * one of its results, and has the float type of all operands. */
    LF_KERNEL_PROGRAM,

    LF_KERNEL_COUNT,

    /* x -> out, dense in one order, with at least one of them on the host. The core takes it to a
     * back end's `upload` or `download`, never to `run`. */
    LF_TRANSFER = LF_KERNEL_COUNT
} lf_kernel;

enum {
    LF_MAX_INPUTS = 10,
    LF_MAX_OUTPUTS = 5
};

/* One run of a kernel, for each of `lanes` independent sets of arrays. */
typedef struct lf_launch {
    lf_kernel kernel;
    int lanes;             /* 1 or more; with more, every output has a lane stride */
    const lf_attrs *attrs; /* can be null for a kernel that reads none */
    const lf_array *in[LF_MAX_INPUTS];
    const lf_array *out[LF_MAX_OUTPUTS];
    /* On the CPU, receives the offending value with LOFT_ERROR_INDEX, and the number of the
     * singular matrix with LOFT_ERROR_SOLVER. */
    int64_t *bad_index;
} lf_launch;

typedef struct lf_usage {
    int64_t launches, synchronizations, allocations;
    int64_t cached_bytes, cached_blocks;
    loft_status health; /* not LOFT_OK once the device has failed for good */
} lf_usage;

/* One device. Any thread can call it. It records no error: `explain` gives this thread the cause
 * of a status other than LOFT_ERROR_MEMORY. */
typedef struct lf_backend lf_backend;
struct lf_backend {
    char name[16];
    int device;
    const char *(*explain)(void);
    /* Memory aligned to 64 bytes, or null. */
    void *(*allocate)(lf_backend *self, size_t bytes);
    void (*release)(lf_backend *self, void *memory, size_t bytes);
    /* Copies between the host and the device. Both have finished with `host` when they return. */
    loft_status (*upload)(lf_backend *self, void *device, const void *host, size_t bytes);
    loft_status (*download)(lf_backend *self, void *host, const void *device, size_t bytes);
    /* The bits of the result do not depend on the number of threads. */
    loft_status (*run)(lf_backend *self, const lf_launch *launch);

    /* The rest is for a device that works behind the host. A bad index or a singular matrix sets
     * the bool at `fault`, in its memory, and the next download or synchronisation reports and
     * clears it. */
    void *fault;
    loft_status (*synchronize)(lf_backend *self);
    void (*wait)(lf_backend *self); /* as that, but it leaves a fault to be reported */
    void (*trim)(lf_backend *self);
    lf_usage (*usage)(lf_backend *self);
    /* All memory that is allocated from graph_new to graph_end stays the graph's until it is freed.
     * From graph_begin, work is recorded and not run, and can use only that memory. */
    loft_status (*graph_new)(lf_backend *self, void **graph);
    loft_status (*graph_begin)(lf_backend *self);
    loft_status (*graph_end)(lf_backend *self);
    loft_status (*graph_run)(lf_backend *self, void *graph);
    void (*graph_free)(lf_backend *self, void *graph);
    /* Begins or ends an iteration, as loft_mark_iteration has it. They nest. */
    loft_status (*iterate)(lf_backend *self, bool begins);
};

/* The host's back end, which src/cpu defines. */
extern lf_backend lf_cpu_backend;

/* It goes up with every change of this file's types. */
#define LF_PLUGIN_VERSION 6

/* What libloft gives a plug-in. */
typedef struct lf_host {
    int version;
    /* Counts a workspace in (sign 1) or out (-1); false if it would pass the memory limit. */
    bool (*count_workspace)(int device, int64_t bytes, int sign);
    bool (*is_pooling)(void);
} lf_host;

/* The one function that a plug-in exports. Returns null, and sets `why`, on failure. */
typedef lf_backend *lf_plugin_open(const lf_host *host, int ordinal, int device, const char **why);

static inline int64_t lf_array_count(const lf_array *array) {
    int64_t count = 1;
    for (int axis = 0; axis < array->rank; axis++)
        count *= array->shape[axis];
    return count;
}

/* Of an array [..., M, N]: the first element of each matrix. */
static inline lf_array lf_corners_of(const lf_array *matrices) {
    lf_array corners = *matrices;
    corners.shape[corners.rank - 2] = 1;
    corners.shape[corners.rank - 1] = 1;
    return corners;
}

#endif
