/* Writing safetensors without a table, which cannot be made while an error is pending. */
#ifndef LF_DATA_SAFETENSORS_H
#define LF_DATA_SAFETENSORS_H

#include "data/support.h"

/* The elements are a tensor's, or at `data` if that is not null. */
typedef struct lf_stored {
    const char *name;
    loft_dtype dtype;
    loft_dims shape;
    loft_tensor tensor;
    const void *data;
} lf_stored;

/* Its tensor is in the innermost scope, or is null on failure. */
lf_stored lf_stored_entry(loft_params table, int index);

/* As loft_safetensors_save. The names must differ. */
bool lf_safetensors_write(lf_source source, const lf_stored *tensors, int count,
                          const char *const *metadata);

#endif
