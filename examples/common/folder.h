/* The folder of a run: who may use it, and what it keeps in case the run diverges. Failures are
 * recorded as loft's errors. */
#ifndef EXAMPLES_FOLDER_H
#define EXAMPLES_FOLDER_H

#include "loft/error.h"

#define CHECKPOINT_FILE "checkpoint.safetensors"
#define SPARE_FILE "checkpoint.spare"
#define MODEL_FILE "model.safetensors"

bool has_file(const char *folder, const char *name);

/* Descriptors that hold locks, or -1. */
typedef struct claim {
    int file, folder;
} claim;

#define NO_CLAIM ((claim){-1, -1})

/* Makes the folder and locks it. Fails if it has a run that is still going, or one that would be
 * overwritten. Release the claim after a failure too. */
claim claim_folder(const char *folder, bool resumes);
void release_folder(claim held);

/* Finite weights can still be ruined, which only the next iteration shows. Until then the
 * checkpoint before them is kept as a spare, if the file system has hard links. An earlier spare
 * is not replaced. */
void keep_spare(const char *folder);
void drop_spare(const char *folder);
void fall_back_to_spare(const char *folder);

/* The note that a run has diverged. It is written while that error is pending. */
void note_divergence(const char *folder, const loft_error *error);
bool has_diverged(const char *folder);
void forget_divergence(const char *folder);

#endif
