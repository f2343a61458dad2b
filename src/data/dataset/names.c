#include "data/dataset/names.h"

#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

char *lf_plain_name(lf_source source, const char *path, lf_text_origin origin) {
    while (path[strspn(path, ".")] == '/' && strspn(path, ".") <= 2)
        path = strchr(path, '/') + 1;
    return lf_composed(source, path, origin);
}

bool lf_is_image_name(const char *path) {
    return lf_has_extension(
        path, ".png.jpg.jpeg.jpe.jfif.bmp.gif.webp.tif.tiff.heic.avif.jxl.jp2.ppm.pgm.pbm");
}

static bool is_litter_part(const char *part, size_t length) {
    static const char *const folders[] = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found",
                                          "System Volume Information"};
    bool is_hidden = length > 1 && part[0] == '.';
    bool is_backup = length > 0 && part[length - 1] == '~';
    if (is_hidden || is_backup)
        return true;
    for (size_t i = 0; i < COUNT(folders); i++)
        if (lf_is_word(part, length, folders[i]))
            return true;
    return false;
}

bool lf_is_litter(const char *path) {
    while (*path) {
        size_t length = strcspn(path, "/");
        if (is_litter_part(path, length))
            return true;
        path += length;
        if (*path == '/')
            path++;
    }
    return false;
}

loft_split lf_split_in(const char *path, int length) {
    static const struct {
        const char *name;
        loft_split split;
    } words[] = {{"train", LOFT_SPLIT_TRAIN},    {"training", LOFT_SPLIT_TRAIN},
                 {"val", LOFT_SPLIT_VAL},        {"valid", LOFT_SPLIT_VAL},
                 {"validation", LOFT_SPLIT_VAL}, {"test", LOFT_SPLIT_TEST},
                 {"testing", LOFT_SPLIT_TEST}};
    loft_split split = LOFT_SPLIT_NONE;
    for (int start = 0, end = 0; end <= length; end++) {
        if (end < length && path[end] != '/')
            continue;
        for (size_t i = 0; i < COUNT(words); i++)
            if (lf_is_word(path + start, (size_t)(end - start), words[i].name))
                split = words[i].split;
        start = end + 1;
    }
    return split;
}
