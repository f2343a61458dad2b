/* For tests with 100,000 tensors. A search by name compares texts, so counting those comparisons
 * shows a cost that is not linear. One file of a test program can include this. */
#ifndef TESTS_COMPARISONS_H
#define TESTS_COMPARISONS_H

#include "core/base/sanitizers.h"
#include "support/expect.h"

enum {
    MANY = LF_IS_SANITIZED ? 1000 : 100000, /* past the 65,535 entries of a zip without ZIP64 */
    MOST_COMPARISONS_EACH = 200             /* a search through all for each would take 50,000 */
};

static int64_t comparisons;

/* These take the place of the C library's in all of the process. A sanitizer has its own. */
#if !LF_IS_SANITIZED
static int compare(const unsigned char *x, const unsigned char *y, size_t size, bool are_texts) {
    comparisons++;
    for (size_t i = 0; i < size; i++)
        if (x[i] != y[i] || (are_texts && x[i] == '\0'))
            return x[i] - y[i];
    return 0;
}

#pragma GCC visibility push(default)
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int strcmp(const char *x, const char *y) {
    return compare((const void *)x, (const void *)y, SIZE_MAX, true);
}

int strncmp(const char *x, const char *y, size_t size) {
    return compare((const void *)x, (const void *)y, size, true);
}

int memcmp(const void *x, const void *y, size_t size) {
    return compare(x, y, size, false);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
#pragma GCC visibility pop
#endif

static inline void expect_linear_work(void) {
    if (LF_IS_SANITIZED)
        return;
    ck_assert_int_ge(comparisons, MANY); /* so they are being counted */
    ck_assert_int_le(comparisons, (int64_t)MOST_COMPARISONS_EACH * MANY);
}

typedef struct name {
    char text[32];
} name;

static inline name numbered(int number) {
    name n;
    snprintf(n.text, sizeof n.text, "layer_%06d_weight", number);
    return n;
}

#endif
