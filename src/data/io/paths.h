/* The parts of a path. */
#ifndef LF_DATA_PATHS_H
#define LF_DATA_PATHS_H

#include <stdbool.h>
#include <stddef.h>

/* What follows the last slash; and the length of what precedes it. */
const char *lf_last_part(const char *path);
int lf_folder_length(const char *path);

/* Whether `length` bytes of a text are the word. Case is ignored. */
bool lf_is_word(const char *text, size_t length, const char *word);

/* `extensions` is a list such as ".png.jpg". Case is ignored. */
bool lf_has_extension(const char *path, const char *extensions);

#endif
