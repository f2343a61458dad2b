/* safetensors and .npy files start with the length of a text header. A blind edit nearly always
 * breaks that length or the text's syntax, so most edits here swap one word and mend the length. */
#include "fuzz/fuzz.h"

#include <ctype.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);

#define PICK(list, key) (list)[loft_key_below(key, sizeof(list) / sizeof *(list))]

static const char *const numbers[] = {"0",
                                      "1",
                                      "2",
                                      "3",
                                      "4",
                                      "8",
                                      "16",
                                      "-1",
                                      "1.5",
                                      "1,1",
                                      "0,1099511627776",
                                      "1,1,1,1,1,1,1,1,1",
                                      "2147483648",
                                      "4294967296",
                                      "4611686018427387904",
                                      "9223372036854775807",
                                      "18446744073709551616",
                                      "null",
                                      "[]",
                                      "{}",
                                      ""};

static const char *const words[] = {
    "F64", "F32", "F16",    "BF16", "I64",  "I32",     "I16",          "I8",
    "U64", "U32", "U16",    "U8",   "BOOL", "f2",      "f4",           "f8",
    "i1",  "i2",  "i4",     "i8",   "u1",   "u2",      "u4",           "u8",
    "b1",  "c8",  "O",      "V",    "True", "False",   "__metadata__", "m",
    "o",   "k",   "weight", "bias", "step", "exp_avg", "\\u0000",      "longer_than_some_buffers",
    ""};

static bool is_in_word(uint8_t c) {
    return isalnum(c) || c == '_';
}

/* Returns the text's new size. */
static size_t swap_word(uint8_t *text, size_t size, size_t room, loft_key key) {
    size_t first = (size_t)loft_key_below(key, (int64_t)size);
    while (first > 0 && is_in_word(text[first - 1]))
        first--;
    while (first < size && !is_in_word(text[first]))
        first++;
    size_t end = first;
    while (end < size && is_in_word(text[end]))
        end++;
    key = loft_key_fold(key, 0);
    const char *word = first < size && isdigit(text[first]) ? PICK(numbers, key) : PICK(words, key);
    size_t length = strlen(word), new_size = size - (end - first) + length;
    if (new_size > room)
        return size;
    memmove(text + first + length, text + end, size - end);
    memcpy(text + first, word, length); /* NOLINT(bugprone-not-null-terminated-result) */
    return new_size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed) {
    loft_key key = loft_key_from(seed);
    int64_t way = loft_key_below(key, 4);
    if (way == 0 || size < 12)
        return LLVMFuzzerMutate(bytes, size, room);
    bool is_npy = bytes[0] == 0x93;
    size_t place = is_npy ? 8 : 0, width = !is_npy ? 8 : bytes[6] == 1 ? 2 : 4, length = 0;
    size_t start = place + width;
    memcpy(&length, bytes + place, width);
    if (length == 0 || length > size - start || room < size)
        return LLVMFuzzerMutate(bytes, size, room);

    /* The data waits at the end of the room while the header changes size. */
    uint8_t *header = bytes + start;
    size_t data = size - start - length, header_room = room - start - data;
    memmove(header + header_room, header + length, data);
    length = way == 1 ? LLVMFuzzerMutate(header, length, header_room)
                      : swap_word(header, length, header_room, loft_key_fold(key, 0));
    memmove(header + length, header + header_room, data);
    memcpy(bytes + place, &length, width);
    return start + length + data;
}
