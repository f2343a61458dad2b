/* Which weights an optimizer's settings were given for. The latest that matches a weight holds. */
#ifndef LF_GROUPS_H
#define LF_GROUPS_H

#include "nn/optim/optim.h"

/* Gives a setting to the weights that match a pattern, or to all for null. It retains the value,
 * and lets go of those that it hides. Does nothing if it fails. */
void lf_add_group(lf_groups *groups, const char *pattern, int setting, lf_number_or_tensor value);

/* Overwrites those of a weight's LF_MAX_SETTINGS settings that were given, with borrowed values. */
void lf_apply_groups(const lf_groups *groups, const char *weight, lf_number_or_tensor *settings);

/* Fails if a group's pattern matches none of these weights. */
bool lf_check_groups(const lf_groups *groups, const lf_table *weights);

void lf_free_groups(lf_groups *groups);

#endif
