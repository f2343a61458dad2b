#include "data/dataset/names.h"

#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

const char *lf_without_leading_dots(const char *path) {
    while (path[strspn(path, ".")] == '/' && strspn(path, ".") <= 2)
        path = strchr(path, '/') + 1;
    return path;
}

char *lf_plain_name(lf_source source, const char *path, lf_text_origin origin) {
    return lf_composed(source, lf_without_leading_dots(path), origin);
}

bool lf_is_image_name(const char *path) {
    return lf_has_extension(
        path, ".png.jpg.jpeg.jpe.jfif.bmp.gif.webp.tif.tiff.heic.avif.jxl.jp2.ppm.pgm.pbm"
              ".pnm.tga.heif.j2k.pcx.psd.exr.hdr.dcm.dng.cr2.nef.arw.qoi");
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

bool lf_is_archive_name(const char *path) {
    return lf_has_extension(path, ".zip.tar.gz.tgz.xz.txz.bz2.tbz2.zst.7z.rar");
}

int lf_stem_length(const char *name) {
    const char *dot = strrchr(name, '.');
    int length = dot ? (int)(dot - name) : (int)strlen(name);
    return length > 4 && !strncasecmp(name + length - 4, ".tar", 4) ? length - 4 : length;
}

/* Each word comes before those that it starts with. */
static const struct {
    const char *word;
    loft_split split;
} split_words[] = {{"training", LOFT_SPLIT_TRAIN},
                   {"train", LOFT_SPLIT_TRAIN},
                   {"validation", LOFT_SPLIT_VAL},
                   {"valid", LOFT_SPLIT_VAL},
                   {"val", LOFT_SPLIT_VAL},
                   {"testing", LOFT_SPLIT_TEST},
                   {"test", LOFT_SPLIT_TEST},
                   {"meta"},
                   {"set"},
                   {"split"},
                   {"data"},
                   {"images"},
                   {"list"},
                   {"labels"},
                   {"classes"},
                   {"phase"},
                   {"-"},
                   {"_"},
                   {" "}};

/* The name must be made of those words alone, so that "train_station" is no split. "train_val" is
 * none either, but "train_train" is. */
loft_split lf_split_named(const char *name, int length) {
    loft_split split = LOFT_SPLIT_NONE;
    for (int at = 0; at < length;) {
        size_t i = 0;
        while (i < COUNT(split_words) &&
               strncasecmp(name + at, split_words[i].word, strlen(split_words[i].word)) != 0)
            i++;
        if (i == COUNT(split_words) ||
            (split && split_words[i].split && split_words[i].split != split))
            return LOFT_SPLIT_NONE;
        split = split ? split : split_words[i].split;
        at += (int)strlen(split_words[i].word);
    }
    return split;
}

bool lf_may_name_split(const char *name, int length) {
    return lf_split_named(name, length) || lf_is_word(name, (size_t)length, "base") ||
           lf_is_word(name, (size_t)length, "novel");
}

static int part_length(const char *path, int start, int length) {
    const char *slash = memchr(path + start, '/', (size_t)(length - start));
    return slash ? (int)(slash - path) - start : length - start;
}

loft_split lf_split_in(const char *path, int length, int *end) {
    loft_split split = LOFT_SPLIT_NONE;
    int split_end = 0;
    for (int start = 0; start < length; start += part_length(path, start, length) + 1) {
        int size = part_length(path, start, length);
        if (lf_split_named(path + start, size)) {
            split = lf_split_named(path + start, size);
            split_end = start + size;
        }
    }
    if (end)
        *end = split_end;
    return split;
}

int lf_end_of_part(const char *path, int length, const char *word) {
    int end = 0;
    for (int start = 0; start < length; start += part_length(path, start, length) + 1)
        if (lf_is_word(path + start, (size_t)part_length(path, start, length), word))
            end = start + (int)strlen(word);
    return end;
}

bool lf_is_list_name(const char *path) {
    const char *name = lf_last_part(path);
    for (size_t i = 0; split_words[i].split; i++)
        if (lf_is_word(name, (size_t)lf_stem_length(name), split_words[i].word))
            return lf_has_extension(name, ".csv");
    return false;
}

/* Most .txt files are captions or notes. */
bool lf_may_be_list_name(const char *path) {
    const char *name = lf_last_part(path);
    if (!lf_has_extension(name, ".txt"))
        return lf_has_extension(name, ".csv.tsv");
    return lf_may_name_split(name, lf_stem_length(name)) || strcasestr(name, "label") ||
           strcasestr(name, "list");
}
