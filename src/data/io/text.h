/* Turning the bytes of names and lists into UTF-8. */
#ifndef LF_DATA_TEXT_H
#define LF_DATA_TEXT_H

#include "data/io/support.h"

/* Where some bytes come from, which decides their encoding unless the load's options give one. */
typedef enum lf_text_origin {
    LF_UTF8_TEXT,
    LF_FILE_NAME, /* on disk or in a tar archive */
    LF_ZIP_NAME,
    LF_IMAGE_LIST
} lf_text_origin;

bool lf_is_utf8(const char *bytes, size_t size);

/* `size` bytes as a UTF-8 text, for free(); or null. Bytes that do not decode are refused. */
char *lf_to_utf8(lf_source source, const char *bytes, size_t size, lf_text_origin origin);

/* A text as loft compares it, for free(); or null. It is UTF-8 with its accents composed, since
 * macOS takes them apart. */
char *lf_composed(lf_source source, const char *text, lf_text_origin origin);

#endif
