#include "data/names.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* No byte of the encodings that loft meets becomes more than three. */
char *lf_to_utf8(lf_source source, const char *bytes, size_t size, const char *encoding) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) {
        LF_REFUSE(source, FORMAT, "it has text in %s, which this system cannot convert", encoding);
        return NULL;
    }
    size_t room = 3 * size, unit = strncmp(encoding, "UTF-16", 6) ? 1 : 2;
    char *text = lf_data_allocate(source, room + 1, 1), *in = (char *)bytes, *out = text;
    while (text && iconv(converter, &in, &size, &out, &room) == (size_t)-1 && errno == EILSEQ) {
        out = stpcpy(out, "\xEF\xBF\xBD");
        room -= 3;
        in += unit;
        size -= unit;
    }
    iconv_close(converter);
    if (text && memchr(text, '\0', (size_t)(out - text))) {
        LF_REFUSE(source, FORMAT, "it is not text: it has a NUL character");
        free(text);
        return NULL;
    }
    return text;
}

bool lf_is_utf8(const char *bytes, size_t size) {
    utf8proc_int32_t character;
    for (utf8proc_ssize_t length; size > 0; bytes += length, size -= (size_t)length)
        if ((length =
                 utf8proc_iterate((const uint8_t *)bytes, (utf8proc_ssize_t)size, &character)) < 0)
            return false;
    return true;
}

char *lf_composed(lf_source source, const char *text, const char *encoding) {
    if (!lf_is_utf8(text, strlen(text)))
        return lf_to_utf8(source, text, strlen(text), encoding);
    char *composed = (char *)utf8proc_NFC((const uint8_t *)text);
    if (!composed)
        LF_REFUSE(source, MEMORY, "out of memory for a name");
    return composed;
}

char *lf_plain_name(lf_source source, const char *path, const char *encoding) {
    while (path[strspn(path, ".")] == '/' && strspn(path, ".") <= 2)
        path = strchr(path, '/') + 1;
    return lf_composed(source, path, encoding);
}

const char *lf_last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

int lf_folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) : 0;
}

static bool is_word(const char *text, size_t length, const char *word) {
    return strlen(word) == length && !strncasecmp(text, word, length);
}

bool lf_has_extension(const char *path, const char *extensions) {
    const char *dot = strrchr(lf_last_part(path), '.');
    for (size_t length; dot && *extensions; extensions += length)
        if (is_word(extensions, length = 1 + strcspn(extensions + 1, "."), dot))
            return true;
    return false;
}

bool lf_is_image_name(const char *path) {
    return lf_has_extension(
        path, ".png.jpg.jpeg.jpe.jfif.bmp.gif.webp.tif.tiff.heic.avif.jxl.jp2.ppm.pgm.pbm");
}

bool lf_is_litter(const char *path) {
    static const char *const folders[] = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found",
                                          "System Volume Information"};
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if ((*path == '.' && length > 1) || (length > 0 && path[length - 1] == '~'))
            return true;
        for (size_t i = 0; i < COUNT(folders); i++)
            if (is_word(path, length, folders[i]))
                return true;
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
            split = is_word(path + start, (size_t)(end - start), words[i].name) ? words[i].split
                                                                                : split;
        start = end + 1;
    }
    return split;
}
