#include "core/base/object.h"

#include "core/base/pool.h"

void *lf_object_new(size_t bytes, void (*destroy)(void *object)) {
    lf_object *object = lf_new(bytes);
    if (object)
        *object = (lf_object){1, destroy};
    return object;
}

static void destroy_user_data(void *object) {
    lf_user_data *data = object;
    if (data->release)
        data->release(data->user);
    lf_pool_give(data, sizeof *data);
}

lf_user_data *lf_user_data_new(void *user, void (*release)(void *user)) {
    lf_user_data *data = lf_object_new(sizeof *data, destroy_user_data);
    if (data) {
        data->user = user;
        data->release = release;
    } else if (release) {
        release(user);
    }
    return data;
}
