#include "nn/module/taps.h"

#include "core/base/strings.h"
#include "core/graph/pattern.h"

#include "loft/scope.h"
#include "loft/tensor.h"

#include <inttypes.h>

/* What all the calls under one tap share. */
typedef struct request {
    lf_object object;
    char *pattern;
    int number;        /* as in lf_tapped */
    lf_table *offered; /* names to check the pattern against, with a placeholder each; null once
                          the tap has closed */
} request;

struct lf_tap {
    lf_object object;
    request *request;
    char *path; /* from the tapped module to this call's; "" at that module itself */
    lf_tap *outer;
};

static void destroy_request(void *object) {
    request *asked = object;
    lf_string_free(asked->pattern);
    lf_object_release(asked->offered);
    lf_pool_give(asked, sizeof *asked);
}

static void destroy_tap(void *object) {
    lf_tap *tap = object;
    lf_object_release(tap->request);
    lf_string_free(tap->path);
    lf_object_release(tap->outer);
    lf_pool_give(tap, sizeof *tap);
}

static char *join(const char *path, const char *name) {
    return lf_string_concat(path, *path && *name ? "." : "", name);
}

static lf_tap *new_tap(request *asked, const char *path, const char *name, lf_tap *outer) {
    lf_tap *tap = lf_status() ? NULL : lf_object_new(sizeof *tap, destroy_tap);
    if (!tap)
        return NULL;
    tap->request = lf_object_retain(asked);
    tap->outer = lf_object_retain(outer);
    tap->path = join(path, name);
    if (tap->path)
        return tap;
    destroy_tap(tap);
    return NULL;
}

lf_tap *lf_tap_open(const char *pattern, lf_tap *outer) {
    request *asked = lf_status() ? NULL : lf_object_new(sizeof *asked, destroy_request);
    if (!asked)
        return NULL;
    asked->pattern = lf_string_copy(pattern ? pattern : "*");
    asked->number = outer ? outer->request->number + 1 : 0;
    asked->offered = lf_table_new();
    lf_tap *tap = new_tap(asked, "", "", outer);
    lf_object_release(asked);
    return tap;
}

lf_tap *lf_taps_below(const lf_tap *taps, const char *child) {
    if (!taps)
        return NULL;
    lf_tap *outer = lf_taps_below(taps->outer, child);
    lf_tap *tap = new_tap(taps->request, taps->path, child, outer);
    lf_object_release(outer);
    return tap;
}

static void note_offer(lf_table *offered, const char *name) {
    if (offered && lf_table_find(offered, name) < 0)
        lf_table_take(offered, name, loft_scalar(LOFT_BOOL, 0));
}

/* Takes over `name`. */
static void offer_to(const request *asked, lf_tapped_list *list, char *name, loft_tensor x) {
    note_offer(asked->offered, name);
    /* Resolving runs a deferred op, so the tensor is not fused away. */
    lf_ref ref = !lf_status() && lf_matches(asked->pattern, name) ? lf_resolve(x) : (lf_ref){0};
    if (!ref.value || !LF_PUSH(*list, (lf_tapped){lf_ref_retain(ref), name, asked->number}))
        lf_string_free(name);
}

void lf_offer(const lf_tap *taps, lf_tapped_list *list, const char *name, loft_tensor x) {
    for (const lf_tap *tap = taps; tap && !lf_status(); tap = tap->outer) {
        bool is_returned = !name && !*tap->path;
        char *path = is_returned ? NULL : join(tap->path, name ? name : "");
        if (path)
            offer_to(tap->request, list, path, x);
    }
}

static void clear_entry(const lf_tapped *entry) {
    lf_ref_release(entry->ref);
    lf_string_free(entry->name);
}

void lf_tapped_free(lf_tapped_list *list) {
    for (size_t i = 0; i < list->count; i++)
        clear_entry(&list->items[i]);
    LF_LIST_FREE(*list);
}

/* `repeats` counts how often each name has come again, by the place of its first entry. */
static void add_numbered(lf_table *table, lf_dict *repeats, const lf_tapped *entry) {
    int first = lf_table_find(table, entry->name);
    if (first < 0) {
        lf_table_add(table, entry->name, entry->ref);
        return;
    }
    int64_t earlier = lf_dict_get(repeats, (uint64_t)first), repeat = earlier < 0 ? 1 : earlier + 1;
    char number[24];
    snprintf(number, sizeof number, "%" PRId64, repeat);
    char *name = lf_string_concat(entry->name, "#", number);
    if (name && lf_dict_put(repeats, (uint64_t)first, repeat))
        lf_table_add(table, name, entry->ref);
    lf_string_free(name);
}

loft_params lf_tap_close(lf_tap *tap, lf_tapped_list *list) {
    if (!tap)
        return LOFT_NO_PARAMS;
    request *asked = tap->request;
    bool has_matched = !lf_status() && lf_check_pattern(asked->offered, asked->pattern);
    lf_table *table = has_matched ? lf_table_new() : NULL;
    lf_dict repeats = {0};
    size_t left = 0;
    for (size_t i = 0; i < list->count; i++) {
        const lf_tapped entry = list->items[i];
        if (entry.tap != asked->number) {
            list->items[left++] = entry;
            continue;
        }
        if (table)
            add_numbered(table, &repeats, &entry);
        clear_entry(&entry);
    }
    list->count = left;
    lf_dict_free(&repeats);
    lf_object_release(asked->offered);
    asked->offered = NULL;
    lf_object_release(tap);
    return lf_table_wrap(table);
}
