/* The JSON files beside a model's weights, and the lists of names that say what to pass over. */
#ifndef LF_DATA_JSON_FILE_H
#define LF_DATA_JSON_FILE_H

#include "data/io/support.h"

#include <jansson.h>

/* The source's file, which must be an object; for json_decref, or null. */
json_t *lf_read_json_object(lf_source source);

/* Whether `name` matches one of the globs that `list` joins with `|`. Null has none. */
bool lf_is_listed(const char *name, const char *list);

#endif
