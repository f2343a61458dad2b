#include "data/io/text.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

bool lf_is_utf8(const char *bytes, size_t size) {
    for (size_t at = 0; at < size;) {
        utf8proc_int32_t character;
        utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)bytes + at,
                                                   (utf8proc_ssize_t)(size - at), &character);
        if (length < 0)
            return false;
        at += (size_t)length;
    }
    return true;
}

/* Kept for release 0.1, which promises these guesses in docs/data.md. They can be silently wrong,
 * since every other old encoding is read as one of these. Add none, and guess nowhere else. */
static const char *guess_encoding(const char *bytes, size_t size, lf_text_origin origin) {
    if (origin == LF_IMAGE_LIST && size >= 2) {
        if (!memcmp(bytes, "\xFF\xFE", 2) || (bytes[0] && !bytes[1]))
            return "UTF-16LE";
        if (!memcmp(bytes, "\xFE\xFF", 2) || (!bytes[0] && bytes[1]))
            return "UTF-16BE";
    }
    if (origin == LF_UTF8_TEXT || lf_is_utf8(bytes, size))
        return "UTF-8";
    return origin == LF_ZIP_NAME ? "CP437" : "CP1252";
}

/* `decoded` is the text that comes before the fault. */
static bool refuse_bytes(lf_source source, const char *encoding, const char *decoded,
                         lf_text_origin origin) {
    char place[32] = "a name";
    int line = 1;
    for (const char *c = decoded; *c; c++)
        line += *c == '\n' || (*c == '\r' && c[1] != '\n');
    if (origin == LF_UTF8_TEXT || origin == LF_IMAGE_LIST)
        snprintf(place, sizeof place, "line %d", line);
    return LF_REFUSE(source, FORMAT,
                     "%s is not %.40s text: convert it to UTF-8, or give its encoding, as with "
                     "--encoding CP1252, UTF-16 or SHIFT_JIS",
                     place, encoding);
}

char *lf_to_utf8(lf_source source, const char *bytes, size_t size, lf_text_origin origin) {
    const char *given = source.options ? source.options->encoding : NULL;
    const char *encoding = given ? given : guess_encoding(bytes, size, origin);
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) {
        LF_REFUSE(source, ARGUMENT, "this system has no encoding \"%.40s\": see iconv --list",
                  encoding);
        return NULL;
    }
    size_t room = 4 * size; /* a character has at most four bytes */
    char *text = lf_data_allocate(source, room + 1, 1), *in = (char *)bytes, *out = text;
    bool fine = text && iconv(converter, &in, &size, &out, &room) != (size_t)-1;
    iconv_close(converter);
    if (text && (!fine || !lf_is_utf8(text, (size_t)(out - text))))
        fine = refuse_bytes(source, encoding, text, origin);
    else if (text && text + strlen(text) < out)
        fine = LF_REFUSE(source, FORMAT,
                         "it has a NUL character: if it is text, give its encoding, as with "
                         "--encoding UTF-16");
    if (fine)
        return text;
    free(text);
    return NULL;
}

char *lf_composed(lf_source source, const char *text, lf_text_origin origin) {
    if (!lf_is_utf8(text, strlen(text))) /* the old encodings have only composed accents */
        return lf_to_utf8(source, text, strlen(text), origin);
    char *composed = (char *)utf8proc_NFC((const uint8_t *)text);
    if (!composed)
        LF_REFUSE(source, MEMORY, "out of memory for a name");
    return composed;
}
