/* The one thing that loft reads from EXIF and XMP: the orientation. */
#include "data/image/image.h"

#include <ctype.h>
#include <string.h>

/* A TIFF starts with "II" if it is little-endian. What lies outside it reads as 0. */
static size_t number_at(const uint8_t *tiff, size_t size, size_t place, size_t bytes) {
    size_t number = 0;
    for (size_t i = 0; i < bytes && place + bytes <= size; i++)
        number = number << 8 | tiff[place + (tiff[0] == 'I' ? bytes - 1 - i : i)];
    return number;
}

/* The first directory is a count, and entries of 12 bytes: a tag, a type, a count and a value. */
int lf_exif_orientation(const uint8_t *tiff, size_t size) {
    enum {
        ORIENTATION_TAG = 0x112,
        LONG_TYPE = 4
    };
    if (number_at(tiff, size, 2, 2) != 42)
        return 0;
    size_t directory = number_at(tiff, size, 4, 4);
    for (size_t i = 0; i < number_at(tiff, size, directory, 2); i++) {
        size_t entry = directory + 2 + 12 * i;
        if (number_at(tiff, size, entry, 2) != ORIENTATION_TAG)
            continue;
        size_t value = number_at(tiff, size, entry + 8,
                                 number_at(tiff, size, entry + 2, 2) == LONG_TYPE ? 4 : 2);
        return value <= 8 ? (int)value : 0;
    }
    return 0;
}

/* It is an attribute, tiff:Orientation="6", or an element. */
int lf_xmp_orientation(const char *packet, size_t size) {
    static const char name[] = "tiff:Orientation";
    const char *at = memmem(packet, size, name, strlen(name));
    if (!at || (size_t)(at - packet) + strlen(name) + 3 > size)
        return 0;
    at += strlen(name);
    int digit = *at == '>' ? at[1] : *at == '=' ? at[2] : 0;
    return digit >= '1' && digit <= '8' ? digit - '0' : 0;
}

/* The digits follow three line ends: those of an empty line, a name and a length. The first
 * directory is near the start, so the rest is not decoded. */
int lf_raw_profile_orientation(const char *text, size_t size) {
    uint8_t exif[4096] = {0};
    size_t digits = 0;
    int lines = 0;
    for (size_t i = 0; i < size && digits < 2 * sizeof exif; i++) {
        int c = (unsigned char)text[i];
        lines += c == '\n';
        if (lines < 3 || !isxdigit(c))
            continue;
        int value = isdigit(c) ? c - '0' : (c | 0x20) - 'a' + 10;
        exif[digits / 2] = (uint8_t)(exif[digits / 2] << 4 | value);
        digits++;
    }
    size_t start = digits >= 12 && !memcmp(exif, "Exif\0", 6) ? 6 : 0;
    return lf_exif_orientation(exif + start, digits / 2 - start);
}
