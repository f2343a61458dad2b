/* The one thing that loft reads from EXIF: the orientation. */
#include "data/image/image.h"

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
