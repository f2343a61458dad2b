#include "core/graph/journal.h"

#include "core/graph/transaction.h"

#include <assert.h>

void lf_journal_enter(lf_overlay *journal) {
    assert(!lf_in_journal());
    lf_realm *realm = lf_realm_here();
    realm->journal = journal;
    realm->journal_start = lf_origin_now();
    lf_thread.seq++; /* a scope takes the present seq as its origin, which must be after that */
}

void lf_journal_leave(void) {
    lf_realm_here()->journal = NULL;
}

lf_overlay *lf_journal_suspend(void) {
    lf_overlay *journal = lf_realm_here()->journal;
    lf_journal_leave();
    return journal;
}

void lf_journal_resume(lf_overlay *journal) {
    assert(!lf_in_journal());
    lf_realm_here()->journal = journal;
}

lf_word *lf_journal_word(lf_word *word, void *holder, lf_origin origin) {
    const lf_realm *realm = lf_realm_here();
    while (realm && !realm->journal && realm->id != origin.realm)
        realm = realm->launcher;
    if (!realm || !lf_is_journaled(realm, origin))
        return word;
    lf_note *note = lf_note_word(realm->journal, word, holder);
    return note ? &note->word : word;
}

loft_status lf_journal_commit(const lf_overlay *journal) {
    lf_transaction writes = {0};
    for (size_t i = 0; i < journal->notes.count && !lf_status(); i++) {
        const lf_note *note = journal->notes.items[i];
        if (!lf_note_has_changed(note))
            continue;
        if (note->variable)
            lf_stage_variable(&writes, (lf_ref){.node = note->variable}, note->value, NULL);
        else
            lf_stage_word(&writes, note->original, note->word);
    }
    return lf_commit(&writes);
}
