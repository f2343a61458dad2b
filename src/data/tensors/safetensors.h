/* safetensors: a little-endian 64-bit length, a JSON header of that length, and the data. */
#ifndef LF_DATA_SAFETENSORS_H
#define LF_DATA_SAFETENSORS_H

#include "data/tensors/elements.h"

#include <jansson.h>

#define LF_METADATA_KEY "__metadata__"

enum {
    LF_LONGEST_HEADER = 100 * 1000 * 1000 /* the format's own limit */
};

/* A file that is open to be read. */
typedef struct lf_safetensors {
    lf_source source;
    FILE *file;
    json_t *header;
    int64_t data_start, data_bytes;
    bool has_checksum;
    uint32_t data_crc; /* that the checksum gives */
} lf_safetensors;

/* Reads and verifies the header. Close it after a failure too. */
bool lf_safetensors_open(lf_source source, lf_safetensors *reader);
void lf_safetensors_close(const lf_safetensors *reader);

/* The text under a key of the metadata, or "". It lasts until the file is closed. */
const char *lf_safetensors_text(const lf_safetensors *reader, const char *key);

/* As loft_safetensors_load. */
loft_params lf_safetensors_read(const lf_safetensors *reader);

/* For a file too large to read at once: makes all of that function's checks, and then reads its
 * tensors one by one. */
bool lf_safetensors_check(const lf_safetensors *reader);
loft_tensor lf_safetensors_read_one(const lf_safetensors *reader, const char *name);

/* Whether two stored tensors have the same type and the same bytes. */
bool lf_safetensors_agree(const lf_safetensors *first, const char *name,
                          const lf_safetensors *second, const char *other_name);

/* As loft_safetensors_save, but without a table, which cannot be made while an error is pending.
 * The names must differ. */
bool lf_safetensors_write(lf_source source, const lf_stored *tensors, int count,
                          const char *const *metadata);

#endif
