#include "data/image/image.h"
#include "fuzz/fuzz.h"

void write_seeds(void) {
    static const char tiff[] = "II*\0\10\0\0\0\1\0\22\1\3\0\1\0\0\0\6\0\0";
    require(lf_exif_orientation((const uint8_t *)tiff, sizeof tiff) == 6);
    write_seed("corpus/turned", tiff, sizeof tiff);
    static const char xmp[] = "<a tiff:Orientation=\"6\"/>",
                      raw[] =
                          "\nexif\n28\n45786966000049492a00080000000100120103000100000006000000";
    require(lf_xmp_orientation(xmp, sizeof xmp) == 6);
    require(lf_raw_profile_orientation(raw, sizeof raw) == 6);
    write_seed("corpus/xmp", xmp, sizeof xmp);
    write_seed("corpus/raw", raw, sizeof raw);
}

void read_input(const char *path, const uint8_t *bytes, size_t size) {
    (void)path;
    int found[] = {lf_exif_orientation(bytes, size), lf_xmp_orientation((const char *)bytes, size),
                   lf_raw_profile_orientation((const char *)bytes, size)};
    for (int i = 0; i < 3; i++)
        require(found[i] >= 0 && found[i] <= 8);
}
