/* What the names of files and folders mean. */
#ifndef LF_NAMES_H
#define LF_NAMES_H

#include "data/io/paths.h"
#include "data/io/text.h"

/* A path as lf_composed gives it, without any "./", "../" or "/" in front. */
char *lf_plain_name(lf_source source, const char *path, lf_text_origin origin);

/* Of any common format, so that those which loft cannot decode are refused and not passed over. */
bool lf_is_image_name(const char *path);

/* Whether any part of the path is one that systems and editors leave behind. */
bool lf_is_litter(const char *path);

/* The split that the last of the parts in `length` bytes of a path names, if any does. */
loft_split lf_split_in(const char *path, int length);

#endif
