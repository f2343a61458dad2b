#include "core/graph/journal.h"

#include "core/graph/transaction.h"

void lf_journal_enter(lf_overlay *journal) {
    journal->start = lf_origin_now();
    journal->outer = lf_realm_here()->journal;
    lf_journal_resume(journal);
    lf_thread.seq++; /* a scope takes the present seq as its origin, which must be after that */
}

void lf_journal_leave(void) {
    lf_realm *realm = lf_realm_here();
    realm->journal = realm->journal->outer;
}

lf_overlay *lf_journal_suspend(void) {
    lf_overlay *journal = lf_realm_here()->journal;
    lf_journal_leave();
    return journal;
}

void lf_journal_resume(lf_overlay *journal) {
    lf_realm_here()->journal = journal;
}

typedef struct object_word {
    lf_word *address;
    void *holder;
    lf_origin origin;
} object_word;

/* The word as `realm` sees it through `journal`, which can be null, and all that lies behind. */
static lf_word *word_in(const lf_realm *realm, lf_overlay *journal, const object_word *word) {
    if (!journal) {
        const lf_realm *launcher = realm->launcher;
        bool is_own = !launcher || realm->id == word->origin.realm;
        return is_own ? word->address : word_in(launcher, launcher->journal, word);
    }
    if (lf_is_after(word->origin, journal->start))
        return word->address;
    lf_word *source = word_in(realm, journal->outer, word);
    lf_note *note = lf_note_word(journal, word->address, word->holder, source);
    return note ? &note->word : source;
}

lf_word *lf_journal_word(lf_word *word, void *holder, lf_origin origin) {
    const lf_realm *realm = lf_realm_here();
    return word_in(realm, realm->journal, &(object_word){word, holder, origin});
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
            lf_stage_word(&writes, note->source, note->word);
    }
    return lf_commit(&writes);
}
