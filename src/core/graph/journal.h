/* A journal is an overlay that lets code be run again as it first was, whatever has changed since,
 * and without changing anything. It copies each older variable and word when the code first uses
 * it. Other changes of older objects are refused: see lf_may_change. Journals nest, and an inner
 * one takes its copies from the outer. */
#ifndef LF_JOURNAL_H
#define LF_JOURNAL_H

#include "core/graph/realm.h"

/* Puts this realm under a journal, and takes it out of its innermost one again. */
void lf_journal_enter(lf_overlay *journal);
void lf_journal_leave(void);

/* Lifts the journal for a while, and returns what lf_journal_resume puts back. */
lf_overlay *lf_journal_suspend(void);
void lf_journal_resume(lf_overlay *journal);

/* Where to read and write a word of the object `holder`: in its place, or in a journal. */
lf_word *lf_journal_word(lf_word *word, void *holder, lf_origin origin);

/* Writes the changes to the originals, once the journal has been left: all or none. */
loft_status lf_journal_commit(const lf_overlay *journal);

#endif
