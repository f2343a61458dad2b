/* Labels that are more likely slips than classes. */
#ifndef LF_DOUBTS_H
#define LF_DOUBTS_H

#include "data/io/support.h"

typedef struct lf_label_use {
    const char *label;
    int line;
} lf_label_use;

/* "Crow" beside "crow" is more likely a slip than another class, but only the user knows. So it
 * refuses labels that differ only in case, width or a final full stop, unless the source's options
 * have exact_labels. */
bool lf_check_spellings(lf_source source, const lf_label_use *uses, int64_t count);

#endif
