/* A journal stands between the steps of a checkpointed unroll and everything older that can
 * change: parameters, buffers, and modules' modes and counts of keys. It copies each when a step
 * first uses it, and steps then read and write the copy. So a step can be run again as it first
 * was, whatever has changed since, and without changing anything. */
#ifndef LF_JOURNAL_H
#define LF_JOURNAL_H

#include "core/graph/scope.h"

#include <pthread.h>

/* A variable, or a word of an object. It never moves. */
typedef struct lf_note {
    lf_node *variable;
    lf_value *first, *value;
    void *holder;
    atomic_uint_fast64_t *original, word;
    uint64_t first_word;
} lf_note;

/* While it is in use, it is the `journal` of a realm. */
typedef struct lf_journal {
    uint64_t since;       /* what that realm has made with a greater seq is the steps' own */
    pthread_mutex_t lock; /* for the tasks that a step launches */
    lf_list notes;        /* of lf_note * */
    lf_dict places;       /* by the address of the variable or word */
} lf_journal;

void lf_journal_init(lf_journal *journal);
void lf_journal_free(lf_journal *journal);

/* Whether this thread is in a step, or in a task that one has launched. */
bool lf_in_journal(void);

/* Whether `realm` has a journal, and it stands before the thing with this maker and seq. */
static inline bool lf_is_journaled(const lf_realm *realm, uint32_t maker, uint64_t seq) {
    return realm->journal && (maker != realm->id || seq <= realm->journal->since);
}

/* As lf_check_inside, but it also fails in a step for what is older than the steps. */
bool lf_check_can_change(uint32_t maker, uint64_t seq, const char *what);

/* A variable's note, which starts from `value` if it is new; null with the error recorded. */
lf_note *lf_note_variable(lf_journal *journal, lf_node *variable, lf_value *value);

/* Where to read and write a word of `holder`: in its place, or in a journal. */
atomic_uint_fast64_t *lf_journal_word(atomic_uint_fast64_t *word, void *holder, uint32_t maker,
                                      uint64_t seq);

static inline bool lf_note_has_changed(const lf_note *note) {
    return note->value != note->first || note->word != note->first_word;
}

/* Takes every note back to how it started. */
void lf_journal_rewind(const lf_journal *journal);

/* Writes the changes to the originals, once the journal is out of use: all or none. */
loft_status lf_journal_commit(const lf_journal *journal);

#endif
