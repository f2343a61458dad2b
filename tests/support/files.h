/* Files for tests, in a folder of the test's own that is removed at its end. */
#ifndef TESTS_FILES_H
#define TESTS_FILES_H

#include "support/expect.h"

/* Makes that folder the working directory. */
void enter_scratch_folder(void);

/* Makes the path's folders too. */
void write_bytes(const char *path, const void *bytes, size_t size);

/* The bytes last until the next call. */
const unsigned char *read_bytes(const char *path, size_t *size);

bool file_exists(const char *path);

#endif
