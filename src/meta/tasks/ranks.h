/* The ranks inside the library. Every exchange starts with a meeting, which always has the same
 * size: so whatever each rank came for, none waits for a message that will not come. */
#ifndef LF_RANKS_H
#define LF_RANKS_H

#include "loft/error.h"
#include "loft/ranks.h"

enum {
    LF_MEETING_NUMBERS = LOFT_MAX_RANK + 2
};

typedef struct lf_meeting {
    uint64_t subject;                    /* a hash of what it is for, which must be the same */
    int64_t numbers[LF_MEETING_NUMBERS]; /* each becomes the largest that any rank gives */
    loft_error error;                    /* set if the meeting fails */
} lf_meeting;

/* Rank 0 of 1 unless they are open. */
loft_ranks lf_ranks(void);

/* False if any rank has an error pending, has ended or has another subject. It records nothing. */
bool lf_meet(lf_meeting *meeting);

/* In place, after a meeting that has succeeded. */
void lf_sum_over_ranks(loft_dtype dtype, void *elements, int64_t count);

#endif
