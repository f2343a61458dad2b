/* What saving and loading a checkpoint share. docs/jobs.md has the format. */
#ifndef LF_DATA_CHECKPOINT_H
#define LF_DATA_CHECKPOINT_H

#include "data/io/support.h"
#include "loft/checkpoint.h"

#include <jansson.h>

#define LF_VERSION_KEY "loft.checkpoint"
#define LF_VERSION "1"

enum {
    LF_LONGEST_SETTING = 255
};

typedef struct lf_part {
    enum {
        LF_MODULE_PART,
        LF_OPTIM_PART,
        LF_PARAMS_PART,
        LF_VALUES_PART,
        LF_SETTING_PART
    } kind;
    uint64_t handle;
    loft_dtype dtype; /* of values */
    void *values;
    int64_t count;
    char *name;
    char *prefix; /* of its tensors, "NAME/"; or a setting's key in the metadata */
    char *text;   /* of a setting */
} lf_part;

struct loft_checkpoint {
    lf_part *parts;
    int count;
    json_t *numbers; /* a hash table from each part's name to its number */
};

/* The number of the part whose name is `length` bytes of `name`; or -1. */
int lf_find_part(lf_source source, const loft_checkpoint *checkpoint, const char *name,
                 size_t length);

/* The tensors that a part has now; LOFT_NO_PARAMS if it is values or a setting. */
loft_params lf_part_tensors(const lf_part *part);

/* Whether it is a module, an optimizer or a table. */
static inline bool lf_has_handle(const lf_part *part) {
    return part->kind != LF_VALUES_PART && part->kind != LF_SETTING_PART;
}

/* A module and an optimizer store a count too, under their bare name. */
static inline bool lf_is_counted(const lf_part *part) {
    return part->kind == LF_MODULE_PART || part->kind == LF_OPTIM_PART;
}

#endif
