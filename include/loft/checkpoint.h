/* Checkpoints: all that a run needs to carry on, in one safetensors file. Link with libloft-data.
 * docs/jobs.md has the format.
 *
 * List the parts of the run once. Then save as often as you like, and load into the same parts
 * after a restart. */
#ifndef LOFT_CHECKPOINT_H
#define LOFT_CHECKPOINT_H

#include "loft/module.h"
#include "loft/optim.h"

LOFT_BEGIN_API_

/* A list of parts. No scope owns it: free it with loft_checkpoint_free, which ignores null. */
typedef struct loft_checkpoint loft_checkpoint;

/* Null on failure. */
loft_checkpoint *loft_checkpoint_new(void);
void loft_checkpoint_free(loft_checkpoint *checkpoint);

/* A name is copied. It must be new to the list, not empty, and free of "/". Handles and pointers
 * are borrowed, and must be live at every save and load. */

/* Parameters, buffers and loft_module_draws. Seed the module as before, with loft_module_init. */
loft_status loft_checkpoint_add_module(loft_checkpoint *checkpoint, const char *name,
                                       loft_module module);

/* The state and the number of steps, but not the settings or the schedule. */
loft_status loft_checkpoint_add_optim(loft_checkpoint *checkpoint, const char *name,
                                      loft_optim optim);

/* A table of parameters or buffers, such as learned rates. Fails for other tensors, such as kept
 * ones. */
loft_status loft_checkpoint_add_params(loft_checkpoint *checkpoint, const char *name,
                                       loft_params params);

loft_status loft_checkpoint_add_key(loft_checkpoint *checkpoint, const char *name, loft_key *key);

/* `count` elements of your own, such as the number of the iteration. */
loft_status loft_checkpoint_add_values(loft_checkpoint *checkpoint, const char *name,
                                       loft_dtype dtype, void *values, int64_t count);

/* Up to 255 bytes of UTF-8, copied. A setting is never loaded: the file must have the same. */
loft_status loft_checkpoint_add_setting(loft_checkpoint *checkpoint, const char *name,
                                        const char *text);

/* Replaces the file all at once and syncs it, or leaves it as it was. Only one process may save to
 * a path. It works while an error is pending, and returns LOFT_OK if it has saved. NaN is saved as
 * any number is, so check a run that can diverge first. */
loft_status loft_checkpoint_save(const loft_checkpoint *checkpoint, const char *path);

/* Restores all the parts or none; the file can have others too. Fails for a file that is cut short,
 * malformed or damaged, a newer format, a part that is missing or does not fit, and settings that
 * differ, naming each. */
loft_status loft_checkpoint_load(const loft_checkpoint *checkpoint, const char *path);

LOFT_END_API_

#endif
