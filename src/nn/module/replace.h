/* Replacing a module inside a tree. */
#ifndef LF_REPLACE_H
#define LF_REPLACE_H

#include "nn/module/module.h"

/* Fails unless `child` can take the place of the submodule at `path`. */
bool lf_check_replacement(const lf_module *model, const char *path, const lf_module *child);

/* After that check, this cannot fail. */
void lf_replace(lf_module *model, const char *path, lf_module *child);

#endif
