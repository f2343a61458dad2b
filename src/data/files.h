/* Finding the image files in a folder tree or a zip archive. */
#ifndef LF_FILES_H
#define LF_FILES_H

#include "data/support.h"

/* `name` has slashes, and starts with the folder's own name, as it would in an archive of it. */
typedef bool lf_file_fn(void *user, lf_source source, const char *name, const uint8_t *bytes,
                        size_t size);

/* In any order. It passes over hidden files and folders, and stops at the first failure. */
bool lf_for_each_image_file(lf_source source, lf_file_fn *visit, void *user);

#endif
