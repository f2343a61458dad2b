#include "core/graph/journal.h"

#include "core/graph/variable.h"

#include <pthread.h>

static lf_note **notes_of(const lf_journal *journal) {
    return journal->notes.items;
}

void lf_journal_init(lf_journal *journal) {
    *journal = (lf_journal){0};
    pthread_mutex_init(&journal->lock, NULL);
}

void lf_journal_free(lf_journal *journal) {
    for (size_t i = 0; i < journal->notes.count; i++) {
        lf_note *note = notes_of(journal)[i];
        lf_value_unhold(note->first, LOFT_MEMORY_SAVED);
        lf_value_unhold(note->value, LOFT_MEMORY_SAVED);
        lf_node_release(note->variable);
        lf_object_release(note->holder);
        lf_pool_give(note, sizeof *note);
    }
    lf_list_free(&journal->notes);
    lf_dict_free(&journal->places);
    pthread_mutex_destroy(&journal->lock);
}

bool lf_in_journal(void) {
    const lf_realm *realm = lf_realm_here();
    while (realm && !realm->journal)
        realm = realm->launcher;
    return realm;
}

bool lf_check_can_change(uint32_t maker, uint64_t seq, const char *what) {
    if (!lf_check_inside(maker, what))
        return false;
    if (lf_is_journaled(lf_realm_here(), maker, seq))
        return LF_REFUSE(SCOPE, "a step that is run again cannot change %s from outside it", what);
    return true;
}

/* A new note is zero. The lock is held. */
static lf_note *find_note(lf_journal *journal, const void *address) {
    int64_t place = lf_dict_get(&journal->places, (uintptr_t)address);
    if (place >= 0)
        return notes_of(journal)[place];
    size_t count = journal->notes.count;
    bool has_room = lf_list_reserve(&journal->notes, count + 1, sizeof(lf_note *)) &&
                    lf_dict_reserve(&journal->places, count + 1);
    lf_note *note = has_room ? lf_new(sizeof *note) : NULL;
    if (!note)
        return NULL;
    lf_dict_put(&journal->places, (uintptr_t)address, (int64_t)count);
    return notes_of(journal)[journal->notes.count++] = note;
}

lf_note *lf_note_variable(lf_journal *journal, lf_node *variable, lf_value *value) {
    pthread_mutex_lock(&journal->lock);
    lf_note *note = find_note(journal, variable);
    if (note && !note->variable) {
        note->variable = lf_node_retain(variable);
        note->first = lf_value_hold(value, LOFT_MEMORY_SAVED);
        note->value = lf_value_hold(value, LOFT_MEMORY_SAVED);
    }
    pthread_mutex_unlock(&journal->lock);
    return note;
}

atomic_uint_fast64_t *lf_journal_word(atomic_uint_fast64_t *word, void *holder, uint32_t maker,
                                      uint64_t seq) {
    const lf_realm *realm = lf_realm_here();
    while (realm && !realm->journal && realm->id != maker)
        realm = realm->launcher;
    if (!realm || !lf_is_journaled(realm, maker, seq))
        return word;
    pthread_mutex_lock(&realm->journal->lock);
    lf_note *note = find_note(realm->journal, word);
    if (note && !note->holder) {
        note->holder = lf_object_retain(holder);
        note->original = word;
        note->word = note->first_word = *word;
    }
    pthread_mutex_unlock(&realm->journal->lock);
    return note ? &note->word : word;
}

void lf_journal_rewind(const lf_journal *journal) {
    for (size_t i = 0; i < journal->notes.count; i++) {
        lf_note *note = notes_of(journal)[i];
        if (!lf_note_has_changed(note))
            continue;
        lf_value_store(&note->value, note->first, LOFT_MEMORY_SAVED);
        note->word = note->first_word;
    }
}

loft_status lf_journal_commit(const lf_journal *journal) {
    lf_writes writes = {0};
    for (size_t i = 0; i < journal->notes.count && !lf_status(); i++) {
        const lf_note *note = notes_of(journal)[i];
        if (note->variable && lf_note_has_changed(note))
            lf_writes_add(&writes, (lf_ref){.node = note->variable}, note->value, NULL);
    }
    lf_writes_finish(&writes);
    for (size_t i = 0; i < journal->notes.count && !lf_status(); i++) {
        const lf_note *note = notes_of(journal)[i];
        if (note->original && lf_note_has_changed(note))
            *note->original = note->word;
    }
    return lf_status();
}
