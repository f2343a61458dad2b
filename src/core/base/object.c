#include "core/base/object.h"

#include "core/base/pool.h"

void *lf_object_new(size_t bytes, void (*destroy)(void *object)) {
    lf_object *object = lf_new(bytes);
    if (object)
        *object = (lf_object){1, destroy};
    return object;
}
