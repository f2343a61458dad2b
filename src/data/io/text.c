#include "data/io/text.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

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
    if (origin == LF_FILE_CONTENTS && size >= 2) {
        if (!memcmp(bytes, "\xFF\xFE", 2) || (bytes[0] && !bytes[1]))
            return "UTF-16LE";
        if (!memcmp(bytes, "\xFE\xFF", 2) || (!bytes[0] && bytes[1]))
            return "UTF-16BE";
    }
    if (origin == LF_DECODED_TEXT || lf_is_utf8(bytes, size))
        return "UTF-8";
    return origin == LF_ZIP_NAME ? "CP437" : "CP1252";
}

/* Returns the length of what it has written. A code unit of `unit` bytes that starts no character
 * is replaced, and a last character that is cut short is dropped. */
static size_t convert(iconv_t converter, const char *bytes, size_t size, size_t unit, char *text,
                      size_t room) {
    char *in = (char *)bytes, *out = text;
    while (iconv(converter, &in, &size, &out, &room) == (size_t)-1 && errno == EILSEQ) {
        out = stpcpy(out, REPLACEMENT_CHARACTER);
        room -= strlen(REPLACEMENT_CHARACTER);
        in += unit;
        size -= unit;
    }
    return (size_t)(out - text);
}

char *lf_to_utf8(lf_source source, const char *bytes, size_t size, lf_text_origin origin) {
    const char *encoding = guess_encoding(bytes, size, origin);
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) {
        LF_REFUSE(source, FORMAT, "it has text in %s, which this system cannot convert", encoding);
        return NULL;
    }
    size_t room = 3 * size; /* no byte of these encodings becomes more than three */
    size_t unit = strncmp(encoding, "UTF-16", 6) ? 1 : 2;
    char *text = lf_data_allocate(source, room + 1, 1);
    size_t length = text ? convert(converter, bytes, size, unit, text, room) : 0;
    iconv_close(converter);
    if (text && strlen(text) < length) {
        LF_REFUSE(source, FORMAT, "it is not text: it has a NUL character");
        free(text);
        return NULL;
    }
    return text;
}

char *lf_composed(lf_source source, const char *text, lf_text_origin origin) {
    if (!lf_is_utf8(text, strlen(text))) /* the old encodings have only composed accents */
        return lf_to_utf8(source, text, strlen(text), origin);
    char *composed = (char *)utf8proc_NFC((const uint8_t *)text);
    if (!composed)
        LF_REFUSE(source, MEMORY, "out of memory for a name");
    return composed;
}
