/* Replacing a file all at once. */
#ifndef LF_REPLACE_H
#define LF_REPLACE_H

#include "data/support.h"

/* Records its own error if it fails. */
typedef bool lf_contents_fn(lf_source source, FILE *file, void *user);

/* Writes beside the file, syncs and renames, so a failure or a power cut leaves the old file or the
 * new one, whole. A link is followed, not replaced. */
bool lf_replace_file(lf_source source, lf_contents_fn *write_contents, void *user);

#endif
