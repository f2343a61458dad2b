#include "core/graph/overlay.h"

#include "core/base/pool.h"

#include <pthread.h>

void lf_overlay_init(lf_overlay *overlay, loft_memory_kind kind) {
    *overlay = (lf_overlay){.kind = kind};
    pthread_mutex_init(&overlay->lock, NULL);
}

void lf_overlay_free(lf_overlay *overlay) {
    for (size_t i = 0; i < overlay->notes.count; i++) {
        lf_note *note = overlay->notes.items[i];
        lf_value_unhold(note->first, overlay->kind);
        lf_value_unhold(note->value, overlay->kind);
        lf_node_release(note->variable);
        lf_object_release(note->holder);
        lf_pool_give(note, sizeof *note);
    }
    LF_LIST_FREE(overlay->notes);
    lf_dict_free(&overlay->places);
    pthread_mutex_destroy(&overlay->lock);
}

lf_note *lf_overlay_find(const lf_overlay *overlay, const void *address) {
    int64_t place = lf_dict_get(&overlay->places, (uintptr_t)address);
    return place < 0 ? NULL : overlay->notes.items[place];
}

/* A new note is zero. The lock is held. */
static lf_note *find_or_add(lf_overlay *overlay, const void *address) {
    lf_note *note = lf_overlay_find(overlay, address);
    if (note)
        return note;
    size_t count = overlay->notes.count;
    if (!LF_RESERVE(overlay->notes, count + 1) || !lf_dict_reserve(&overlay->places, count + 1))
        return NULL;
    note = lf_new(sizeof *note);
    if (!note)
        return NULL;
    lf_dict_put(&overlay->places, (uintptr_t)address, (int64_t)count);
    LF_APPEND(overlay->notes, note);
    return note;
}

lf_note *lf_note_variable(lf_overlay *overlay, lf_node *variable, lf_value *value) {
    pthread_mutex_lock(&overlay->lock);
    lf_note *note = find_or_add(overlay, variable);
    if (note && !note->variable) {
        note->variable = lf_node_retain(variable);
        note->first = lf_value_hold(value, overlay->kind);
        note->value = lf_value_hold(value, overlay->kind);
    }
    pthread_mutex_unlock(&overlay->lock);
    return note;
}

lf_note *lf_note_word(lf_overlay *overlay, lf_word *address, void *holder, lf_word *source) {
    pthread_mutex_lock(&overlay->lock);
    lf_note *note = find_or_add(overlay, address);
    if (note && !note->holder) {
        note->holder = lf_object_retain(holder);
        note->address = address;
        note->source = source;
        note->first_word = *source;
        note->word = note->first_word;
    }
    pthread_mutex_unlock(&overlay->lock);
    return note;
}

void lf_overlay_copy_start(lf_overlay *copy, const lf_overlay *original) {
    for (size_t i = 0; i < original->notes.count; i++) {
        const lf_note *note = original->notes.items[i];
        lf_word first = note->first_word;
        if (note->variable) {
            lf_note_variable(copy, note->variable, note->first);
            continue;
        }
        lf_note *added = lf_note_word(copy, note->address, note->holder, &first);
        if (added)
            added->source = note->address;
    }
}

void lf_overlay_rewind(const lf_overlay *overlay) {
    for (size_t i = 0; i < overlay->notes.count; i++) {
        lf_note *note = overlay->notes.items[i];
        if (!lf_note_has_changed(note))
            continue;
        lf_value_store(&note->value, note->first, overlay->kind);
        note->word = note->first_word;
    }
}
