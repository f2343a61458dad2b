/* Turning the bytes of names and lists into UTF-8. */
#ifndef LF_DATA_TEXT_H
#define LF_DATA_TEXT_H

#include "data/io/support.h"

/* Where some bytes come from, which decides how their encoding is guessed. */
typedef enum lf_text_origin {
    LF_DECODED_TEXT, /* it is UTF-8 already */
    LF_FILE_NAME,    /* on disk or in a tar archive */
    LF_ZIP_NAME,
    LF_FILE_CONTENTS
} lf_text_origin;

bool lf_is_utf8(const char *bytes, size_t size);

/* `size` bytes as a UTF-8 text, for free(); or null. What is no character becomes U+FFFD. */
char *lf_to_utf8(lf_source source, const char *bytes, size_t size, lf_text_origin origin);

/* A text as loft compares it, for free(); or null. It is UTF-8 with its accents composed, since
 * macOS takes them apart. */
char *lf_composed(lf_source source, const char *text, lf_text_origin origin);

#endif
