/* The one table of element types. */
#ifndef LF_DTYPE_H
#define LF_DTYPE_H

#include "loft/base.h"

#include <assert.h>

/* Ends a switch whose other cases the caller has ruled out. */
#define LF_UNREACHABLE()                                                                           \
    do {                                                                                           \
        assert(!"unreachable");                                                                    \
        __builtin_unreachable();                                                                   \
    } while (0)

typedef enum lf_dtype_class {
    LF_FLOAT_CLASS,
    LF_INTEGER_CLASS,
    LF_BOOL_CLASS
} lf_dtype_class;

typedef struct lf_dtype_info {
    const char *name;
    int64_t size; /* in bytes */
    lf_dtype_class dtype_class;
    double epsilon; /* of a float: the gap between 1 and the next number */
} lf_dtype_info;

/* In the order of loft_dtype. */
static const lf_dtype_info lf_dtypes[] = {{"float32", 4, LF_FLOAT_CLASS, 0x1p-23},
                                          {"float64", 8, LF_FLOAT_CLASS, 0x1p-52},
                                          {"int64", 8, LF_INTEGER_CLASS, 0},
                                          {"bool", 1, LF_BOOL_CLASS, 0}};

static inline bool lf_is_dtype(loft_dtype dtype) {
    return (size_t)dtype < sizeof lf_dtypes / sizeof *lf_dtypes;
}

static inline int64_t lf_dtype_size(loft_dtype dtype) {
    return lf_dtypes[dtype].size;
}

/* These two also take a number that is no type, as users can give. */
static inline bool lf_is_float_type(loft_dtype dtype) {
    return lf_is_dtype(dtype) && lf_dtypes[dtype].dtype_class == LF_FLOAT_CLASS;
}

static inline const char *lf_dtype_name(loft_dtype dtype) {
    return lf_is_dtype(dtype) ? lf_dtypes[dtype].name : "an unknown type";
}

/* Elements in host memory, of a float type. A switch with no default makes the compiler point here
 * when a type is added. */
static inline double lf_load_float(loft_dtype dtype, const void *elements, int64_t offset) {
    switch (dtype) {
    case LOFT_F32:
        return ((const float *)elements)[offset];
    case LOFT_F64:
        return ((const double *)elements)[offset];
    case LOFT_I64:
    case LOFT_BOOL:
        break;
    }
    LF_UNREACHABLE();
}

static inline void lf_store_float(loft_dtype dtype, void *elements, int64_t offset, double value) {
    switch (dtype) {
    case LOFT_F32:
        ((float *)elements)[offset] = (float)value;
        return;
    case LOFT_F64:
        ((double *)elements)[offset] = value;
        return;
    case LOFT_I64:
    case LOFT_BOOL:
        break;
    }
    LF_UNREACHABLE();
}

#endif
