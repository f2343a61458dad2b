/* Writing safetensors without a table, which cannot be made while an error is pending. */
#ifndef LF_DATA_SAFETENSORS_H
#define LF_DATA_SAFETENSORS_H

#include "data/elements.h"

/* As loft_safetensors_save. The names must differ. */
bool lf_safetensors_write(lf_source source, const lf_stored *tensors, int count,
                          const char *const *metadata);

#endif
