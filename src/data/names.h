/* What the names of files and folders mean. */
#ifndef LF_NAMES_H
#define LF_NAMES_H

#include "data/support.h"

/* `size` bytes in the given encoding, as a UTF-8 text for free(); or null. What is no character
 * becomes U+FFFD. */
char *lf_to_utf8(lf_source source, const char *bytes, size_t size, const char *encoding);

bool lf_is_utf8(const char *bytes, size_t size);

/* A text as loft compares it, for free(): composed UTF-8, since macOS takes accents apart. One that
 * is not UTF-8 is taken to be in `encoding`. */
char *lf_composed(lf_source source, const char *text, const char *encoding);

/* The same for a path, without any "./", "../" or "/" in front. */
char *lf_plain_name(lf_source source, const char *path, const char *encoding);

/* What follows the last slash; and the length of what precedes it. */
const char *lf_last_part(const char *path);
int lf_folder_length(const char *path);

/* `extensions` is a list such as ".png.jpg". Case is ignored. */
bool lf_has_extension(const char *path, const char *extensions);

/* Of any common format, so that those which loft cannot decode are refused and not passed over. */
bool lf_is_image_name(const char *path);

/* Whether any part of the path is one that systems and editors leave behind. */
bool lf_is_litter(const char *path);

/* The split that the last of the parts in `length` bytes of a path names, if any does. */
loft_split lf_split_in(const char *path, int length);

#endif
