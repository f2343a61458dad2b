/* Replacing a file all at once. This needs only the C library, and the programs compile it too. */
#ifndef LF_REPLACE_H
#define LF_REPLACE_H

#include <stdbool.h>
#include <stdio.h>

/* Writes the new contents. If it returns false, the file stays as it was. */
typedef bool lf_draft_fn(FILE *draft, void *user);

/* Writes a draft beside the file, syncs it and renames it, so a failure or a power cut leaves the
 * old file or the new one, whole. A link is followed, not replaced. Returns null, or the cause of
 * its failure. */
const char *lf_replace_file(const char *path, lf_draft_fn *write_draft, void *user);

/* Removes the drafts of this file that killed processes have left, which would fill the disk. No
 * other process may be replacing the file. */
void lf_remove_drafts(const char *path);

#endif
