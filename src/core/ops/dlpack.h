/* The layout of DLPack 1's structs, which its standard fixes. */
#ifndef LF_DLPACK_H
#define LF_DLPACK_H

#include <stdint.h>

enum {
    LF_DLPACK_MAJOR = 1,
    LF_DLPACK_READ_ONLY = 1
};

typedef enum lf_dlpack_device {
    LF_DLPACK_CPU = 1,
    LF_DLPACK_CUDA = 2,
    LF_DLPACK_PINNED = 3 /* the host's memory */
} lf_dlpack_device;

typedef struct lf_dlpack_type {
    uint8_t code, bits;
    uint16_t lanes;
} lf_dlpack_type;

typedef struct lf_dlpack_array {
    void *data;
    int32_t device_type, device_number;
    int32_t rank;
    lf_dlpack_type type;
    int64_t *shape;
    int64_t *strides; /* in elements; null is row-major */
    uint64_t byte_offset;
} lf_dlpack_array;

typedef struct DLManagedTensorVersioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct DLManagedTensorVersioned *self); /* can be null */
    uint64_t flags;
    lf_dlpack_array array;
} lf_dlpack;

#endif
