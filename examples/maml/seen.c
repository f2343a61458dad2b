/* Which classes a model has been trained on. A class is known by a fingerprint of its images, since
 * names and paths change. docs/programs.md has the format. */
#include "maml/maml.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    DIGITS = 16
};

/* A sum, so that the order of the images, and hence their names, do not matter. */
static uint64_t fingerprint_of(const loft_dataset *images, int64_t class_number) {
    LOFT_SCOPE(one_class);
    loft_tensor all = loft_dataset_images(images, class_number);
    uint64_t sum = 0;
    for (int64_t i = 0; i < loft_dataset_count(images, class_number); i++)
        sum += fingerprint(0, loft_select(all, 0, i));
    return sum;
}

static int ascending(const void *x, const void *y) {
    uint64_t a = *(const uint64_t *)x, b = *(const uint64_t *)y;
    return (a > b) - (a < b);
}

static bool make_room(seen_classes *seen, size_t more) {
    uint64_t *fingerprints =
        reallocarray(seen->fingerprints, seen->count + more + 1, sizeof *fingerprints);
    if (!fingerprints) {
        loft_fail(LOFT_ERROR_MEMORY, "loft-maml", "out of memory for the classes");
        return false;
    }
    seen->fingerprints = fingerprints;
    return true;
}

static void put_in_order(seen_classes *seen) {
    qsort(seen->fingerprints, seen->count, sizeof *seen->fingerprints, ascending);
    size_t count = 0;
    for (size_t i = 0; i < seen->count; i++)
        if (count == 0 || seen->fingerprints[i] != seen->fingerprints[count - 1])
            seen->fingerprints[count++] = seen->fingerprints[i];
    seen->count = count;
}

bool has_seen(const seen_classes *seen, const loft_dataset *images, int64_t class_number) {
    return seen->count > 0 &&
           bsearch(&(uint64_t){fingerprint_of(images, class_number)}, seen->fingerprints,
                   seen->count, sizeof *seen->fingerprints, ascending);
}

void add_seen(seen_classes *seen, const task_source *source) {
    if (!make_room(seen, (size_t)source->class_count))
        return;
    for (int64_t i = 0; i < source->class_count; i++)
        seen->fingerprints[seen->count++] = fingerprint_of(source->images, source->classes[i]);
    put_in_order(seen);
}

char *describe_seen(const seen_classes *seen) {
    char *text = calloc(DIGITS * seen->count + 1, 1);
    if (!text)
        loft_fail(LOFT_ERROR_MEMORY, "loft-maml", "out of memory for the classes");
    for (size_t i = 0; text && i < seen->count; i++)
        snprintf(text + DIGITS * i, DIGITS + 1, "%016" PRIx64, seen->fingerprints[i]);
    return text;
}

bool parse_seen(seen_classes *seen, const char *text) {
    size_t length = strspn(text, "0123456789abcdef");
    if (text[length] || length % DIGITS || !make_room(seen, length / DIGITS))
        return false;
    for (; *text; text += DIGITS) {
        char digits[DIGITS + 1] = "";
        memcpy(digits, text, DIGITS);
        seen->fingerprints[seen->count++] = strtoull(digits, NULL, 16);
    }
    put_in_order(seen);
    return true;
}
