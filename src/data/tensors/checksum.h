/* The checksum in the safetensors files that loft writes. docs/data.md has the format. */
#ifndef LF_DATA_CHECKSUM_H
#define LF_DATA_CHECKSUM_H

#include "data/io/support.h"

/* The first entry of the metadata, which is the first of the header. It is written blank. */
#define LF_CHECKSUM_KEY "loft.checksum"
#define LF_BLANK_CHECKSUM "crc32 data=00000000 header=00000000"

/* Carries a CRC-32, which starts at 0, on over more bytes. */
uint32_t lf_crc(uint32_t crc, const void *bytes, size_t size);

/* Fills in the blank checksum of a header, whose `length` includes its padding. */
void lf_fill_checksum(char *header, uint64_t length, uint32_t data_crc);

/* Whether a header, which need not be valid, starts with a checksum or with a damaged one. */
bool lf_has_checksum(const char *header, uint64_t length);

/* For such a header: refuses it if it is damaged, and else gives the CRC that the data must have.
 */
bool lf_verify_header(lf_source source, const char *header, uint64_t length, uint32_t *data_crc);

/* Refuses the file unless its bytes from `start` on have this CRC. */
bool lf_verify_data(lf_source source, FILE *file, int64_t start, uint32_t data_crc);

/* Refuses a file whose `part` does not match the checksum. */
bool lf_refuse_mismatch(lf_source source, const char *part);

#endif
