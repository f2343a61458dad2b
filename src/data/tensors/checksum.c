/* The header has a CRC of its own, so that metadata can be trusted without reading the data. */
#include "data/tensors/checksum.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define KEY_MARK "{\"__metadata__\":{\"" LF_CHECKSUM_KEY "\":"
#define TEXT_MARK "\"crc32 data="

/* Places in the header. */
enum {
    DIGITS = 8,
    TEXT_START = sizeof KEY_MARK - 1,
    DATA_DIGITS = TEXT_START + sizeof TEXT_MARK - 1,
    HEADER_DIGITS = DATA_DIGITS + DIGITS + sizeof " header=" - 1,
    DIGITS_END = HEADER_DIGITS + DIGITS
};

/* zlib takes null for a request to start again. */
uint32_t lf_crc(uint32_t crc, const void *bytes, size_t size) {
    return size > 0 ? (uint32_t)crc32_z(crc, bytes, size) : crc;
}

/* Of all the file before the data, but for the digits of this CRC itself. */
static uint32_t header_crc(const char *header, uint64_t length) {
    uint32_t crc = lf_crc(0, &length, sizeof length);
    crc = lf_crc(crc, header, HEADER_DIGITS);
    return lf_crc(crc, header + DIGITS_END, length - DIGITS_END);
}

typedef struct digits {
    char text[DIGITS + 1];
} digits;

static digits digits_of(uint32_t crc) {
    digits hexadecimal;
    snprintf(hexadecimal.text, sizeof hexadecimal.text, "%08" PRIx32, crc);
    return hexadecimal;
}

void lf_fill_checksum(char *header, uint64_t length, uint32_t data_crc) {
    assert(length > DIGITS_END && !memcmp(header, KEY_MARK TEXT_MARK, DATA_DIGITS));
    memcpy(header + DATA_DIGITS, digits_of(data_crc).text, DIGITS);
    memcpy(header + HEADER_DIGITS, digits_of(header_crc(header, length)).text, DIGITS);
}

/* Either mark is enough. Otherwise one flipped bit in the key would leave a valid file that seems
 * to have no checksum. */
bool lf_has_checksum(const char *header, uint64_t length) {
    if (length < DIGITS_END)
        return false;
    return !memcmp(header, KEY_MARK, TEXT_START) ||
           !memcmp(header + TEXT_START, TEXT_MARK, DATA_DIGITS - TEXT_START);
}

bool lf_refuse_mismatch(lf_source source, const char *part) {
    return LF_REFUSE(source, FORMAT,
                     "it is damaged: its %s does not match its checksum (a program that edits it "
                     "must drop \"" LF_CHECKSUM_KEY "\" from the metadata)",
                     part);
}

/* The digits are compared as text, since a parser would take "A" for "a", one bit away. */
bool lf_verify_header(lf_source source, const char *header, uint64_t length, uint32_t *data_crc) {
    assert(length >= DIGITS_END);
    if (memcmp(header + HEADER_DIGITS, digits_of(header_crc(header, length)).text, DIGITS) != 0)
        return lf_refuse_mismatch(source, "header");
    digits stored = {0};
    memcpy(stored.text, header + DATA_DIGITS, DIGITS);
    *data_crc = (uint32_t)strtoul(stored.text, NULL, 16);
    return true;
}

bool lf_verify_data(lf_source source, FILE *file, int64_t start, uint32_t data_crc) {
    if (fseeko(file, start, SEEK_SET) != 0)
        return lf_refuse_errno(source);
    char block[1 << 14];
    uint32_t crc = 0;
    while (!feof(file)) {
        size_t size = fread(block, 1, sizeof block, file);
        if (ferror(file))
            return lf_refuse_errno(source);
        crc = lf_crc(crc, block, size);
    }
    return crc == data_crc || lf_refuse_mismatch(source, "data");
}
