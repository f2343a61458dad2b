#include "data/image/image.h"
#include "fuzz/fuzz.h"

void write_seeds(void) {
    static const char tiff[] = "II*\0\10\0\0\0\1\0\22\1\3\0\1\0\0\0\6\0\0";
    require(lf_exif_orientation((const uint8_t *)tiff, sizeof tiff) == 6);
    write_seed("corpus/turned", tiff, sizeof tiff);
}

void read_input(const char *path, const uint8_t *bytes, size_t size) {
    (void)path;
    int orientation = lf_exif_orientation(bytes, size);
    require(orientation >= 0 && orientation <= 8);
}
