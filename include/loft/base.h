/* The types and conventions that every other header uses.
 *
 * Ownership. Arguments are borrowed. Every handle that a function returns belongs to the calling
 * thread's innermost open scope (see scope.h), unless the function's name ends in `keep`.
 *
 * Failure. A function that fails records the thread's error (see error.h) and returns the null
 * handle or a status. While an error is pending, functions that compute or change anything do
 * nothing. Any function can fail for a stale handle, for lack of memory, or because no scope is
 * open; declarations name only their other failures.
 *
 * A macro whose name ends in an underscore serves the headers, and is no part of the API. */
#ifndef LOFT_BASE_H
#define LOFT_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LOFT_VERSION_MAJOR 0
#define LOFT_VERSION_MINOR 2
#define LOFT_VERSION_PATCH 0

#ifdef __GNUC__
#define LOFT_EXPORT_PUSH_ _Pragma("GCC visibility push(default)")
#define LOFT_EXPORT_POP_ _Pragma("GCC visibility pop")
#else
#define LOFT_EXPORT_PUSH_
#define LOFT_EXPORT_POP_
#endif

/* clang-format off */
#ifdef __cplusplus
#define LOFT_BEGIN_API_ extern "C" { LOFT_EXPORT_PUSH_
#define LOFT_END_API_ LOFT_EXPORT_POP_ }
#define LOFT_LITERAL_(type, ...) (type{__VA_ARGS__})
#else
#define LOFT_BEGIN_API_ LOFT_EXPORT_PUSH_
#define LOFT_END_API_ LOFT_EXPORT_POP_
#define LOFT_LITERAL_(type, ...) ((type){__VA_ARGS__})
#endif

/* Handles: a slot and its generation. Copy them freely. An id of 0 is the null handle. */
typedef struct loft_tensor { uint64_t id; } loft_tensor;
typedef struct loft_params { uint64_t id; } loft_params;
typedef struct loft_scope { uint64_t id; } loft_scope;
typedef struct loft_module { uint64_t id; } loft_module;
typedef struct loft_optim { uint64_t id; } loft_optim;
typedef struct loft_inner { uint64_t id; } loft_inner;
typedef struct loft_hook { uint64_t id; } loft_hook;
/* clang-format on */

/* Null handles, for arguments that may be left out. */
#define LOFT_NONE LOFT_LITERAL_(loft_tensor, 0)
#define LOFT_NO_PARAMS LOFT_LITERAL_(loft_params, 0)

/* A pointer to an option struct, in C: LOFT_OPTIONS(loft_conv_options, .stride = 2).
 * Every option struct starts with its size, zero is each field's default, and a null pointer
 * stands for all defaults. In C++, zero the struct and set `size` to its sizeof. */
#define LOFT_OPTIONS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})

typedef enum loft_status {
    LOFT_OK,
    LOFT_ERROR_ARGUMENT, /* a null pointer, an unknown name, a number out of range */
    LOFT_ERROR_SHAPE,
    LOFT_ERROR_DTYPE,
    LOFT_ERROR_INDEX,    /* a label or an index outside its axis */
    LOFT_ERROR_HANDLE,   /* null, stale, of another type or of another thread */
    LOFT_ERROR_SCOPE,    /* no scope is open, or the call is not allowed in this one */
    LOFT_ERROR_GRADIENT, /* a derivative that does not exist or was not recorded */
    LOFT_ERROR_CONSUMED, /* an earlier backward pass freed this part of the graph */
    LOFT_ERROR_NONFINITE,
    LOFT_ERROR_MEMORY,
    LOFT_ERROR_IO,
    LOFT_ERROR_FORMAT, /* a file's contents */
    LOFT_ERROR_DEVICE, /* a GPU that is missing or has failed, or tensors on two devices */
    LOFT_ERROR_SOLVER  /* it has diverged, or met negative curvature or a singular matrix */
} loft_status;

typedef enum loft_dtype {
    LOFT_F32,
    LOFT_F64,
    LOFT_I64,
    LOFT_BOOL /* one byte, 0 or 1 */
} loft_dtype;

#define LOFT_MAX_RANK 8

/* A list of up to LOFT_MAX_RANK sizes or axes. */
typedef struct loft_dims {
    int count;
    int64_t at[LOFT_MAX_RANK];
} loft_dims;

/* LOFT_DIMS(2, 3) is the list {2, 3}, and LOFT_DIMS() does not compile. The other two are the empty
 * list: the shape of a scalar, and as a list of axes all of them. */
#define LOFT_DIMS(...) LOFT_LITERAL_(loft_dims, LOFT_COUNT_DIMS_(__VA_ARGS__), {+__VA_ARGS__})
#define LOFT_SCALAR LOFT_LITERAL_(loft_dims, 0, {0})
#define LOFT_ALL_AXES LOFT_SCALAR

#define LOFT_COUNT_DIMS_(...) LOFT_NINTH_(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define LOFT_NINTH_(a, b, c, d, e, f, g, h, ninth, ...) ninth

#endif
