/* An overlay holds copies of variables and of objects' words. A realm that has one reads and writes
 * the copies, and the originals stay as they are. */
#ifndef LF_OVERLAY_H
#define LF_OVERLAY_H

#include "core/base/dict.h"
#include "core/base/list.h"
#include "core/graph/node.h"

#include <pthread.h>

typedef atomic_uint_fast64_t lf_word;

/* The copy of a variable, or of a word, with what it started as. It never moves. */
typedef struct lf_note {
    lf_node *variable;
    lf_value *first, *value;
    void *holder;     /* the lf_object that has the word */
    lf_word *address; /* in that object */
    lf_word *source;  /* where it was copied from: there, or an outer journal's note */
    lf_word word;
    uint64_t first_word;
} lf_note;

typedef struct lf_overlay {
    loft_memory_kind kind; /* that its values count as */
    pthread_mutex_t lock;  /* tasks add notes to the overlays of their launchers */
    LF_LIST(lf_note *) notes;
    lf_dict places; /* by the address of the variable or word */
    /* While it is a realm's journal: since when, and the journal around it, if any. */
    lf_origin start;
    struct lf_overlay *outer;
} lf_overlay;

void lf_overlay_init(lf_overlay *overlay, loft_memory_kind kind);
void lf_overlay_free(lf_overlay *overlay);

/* Null if there is none. It takes no lock, so no other thread may be adding notes. */
lf_note *lf_overlay_find(const lf_overlay *overlay, const void *address);

/* The note of a variable, or of a word of `holder`. A new one starts from `value` or `*source`.
 * Null with the error recorded. */
lf_note *lf_note_variable(lf_overlay *overlay, lf_node *variable, lf_value *value);
lf_note *lf_note_word(lf_overlay *overlay, lf_word *address, void *holder, lf_word *source);

static inline bool lf_note_has_changed(const lf_note *note) {
    return note->value != note->first || note->word != note->first_word;
}

/* Gives an empty overlay the notes of another, as they started. */
void lf_overlay_copy_start(lf_overlay *copy, const lf_overlay *original);

/* Takes every note back to how it started. */
void lf_overlay_rewind(const lf_overlay *overlay);

#endif
