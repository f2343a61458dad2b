#include "data/dataset/doubts.h"

#include "data/dataset/load.h"
#include "data/io/rows.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

typedef struct spelling {
    char *folded;
    lf_label_use use;
} spelling;

static int by_folded(const void *x, const void *y) {
    const spelling *a = x, *b = y;
    int order = strcmp(a->folded, b->folded);
    return order ? order : a->use.line - b->use.line;
}

/* Without case, width or a final full stop, for free(); or null. */
static char *folded(lf_source source, const char *label) {
    char *text = (char *)utf8proc_NFKC_Casefold((const uint8_t *)label);
    if (!text)
        LF_REFUSE(source, MEMORY, "out of memory for a name");
    else if (*text && text[strlen(text) - 1] == '.')
        text[strlen(text) - 1] = '\0';
    return text;
}

/* Whether two neighbours among sorted spellings are different labels that fold alike. */
static bool are_alike(const spelling *a, const spelling *b) {
    return !strcmp(a->folded, b->folded) && strcmp(a->use.label, b->use.label) != 0;
}

static void free_spellings(spelling *all, int64_t count) {
    for (int64_t i = 0; all && i < count; i++)
        free(all[i].folded);
    free(all);
}

bool lf_check_spellings(lf_source source, const lf_label_use *uses, int64_t count) {
    if (source.options->exact_labels)
        return true;
    spelling *all = lf_data_allocate(source, (size_t)count, sizeof *all);
    bool fine = all != NULL;
    for (int64_t i = 0; fine && i < count; i++) {
        all[i] = (spelling){folded(source, uses[i].label), uses[i]};
        fine = all[i].folded != NULL;
    }
    if (fine)
        qsort(all, (size_t)count, sizeof *all, by_folded);
    for (int64_t i = 1; fine && i < count; i++)
        if (are_alike(&all[i - 1], &all[i]))
            fine = LF_REFUSE(source, FORMAT,
                             "line %d has the label \"%.100s\" and line %d \"%.100s\": spell them "
                             "alike, or keep them apart with --exact-labels",
                             all[i - 1].use.line, all[i - 1].use.label, all[i].use.line,
                             all[i].use.label);
    free_spellings(all, count);
    return fine;
}

/* A label such as "01" or "1.0" without the zeros that do not count, for free(); or null. */
static char *without_zeros(lf_source source, const char *label) {
    size_t digits = strspn(label, "0123456789");
    const char *rest = label + digits;
    if (digits == 0 || (*rest && (!strchr(".,", *rest) || rest[1 + strspn(rest + 1, "0")])))
        return lf_data_text(source, "%s", label);
    size_t zeros = strspn(label, "0");
    zeros -= zeros == digits;
    return lf_data_text(source, "%.*s", (int)(digits - zeros), label + zeros);
}

static void note_odd_labels(lf_source source, const loft_dataset *dataset) {
    spelling *all = lf_data_allocate(source, (size_t)dataset->classes, sizeof *all);
    lf_names missing = {0}, numbers = {0};
    bool fine = all != NULL;
    for (int64_t i = 0; fine && i < dataset->classes; i++) {
        const lf_example *first = &dataset->examples[dataset->starts[i]];
        const char *label = lf_label_of(first);
        if (*label && lf_is_missing(label))
            lf_add_name(&missing, "\"%s\"", label);
        all[i] = (spelling){without_zeros(source, label), {label, (int)i}};
        fine = all[i].folded != NULL;
    }
    if (fine)
        qsort(all, (size_t)dataset->classes, sizeof *all, by_folded);
    for (int64_t i = 1; fine && i < dataset->classes; i++)
        if (are_alike(&all[i - 1], &all[i]))
            lf_add_name(&numbers, "\"%s\" and \"%s\"", all[i - 1].use.label, all[i].use.label);
    free_spellings(all, dataset->classes);
    lf_note_names(source, "classes that look like missing labels", &missing);
    lf_note_names(source, "classes that are one number in two spellings, a likely slip", &numbers);
}

typedef struct use {
    const lf_file *file;
    const lf_example *example;
} use;

static int compare(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static int by_file(const use *a, const use *b) {
    int order = compare(a->file->volume, b->file->volume);
    return order ? order : compare(a->file->entry, b->file->entry);
}

static int by_file_and_example(const void *x, const void *y) {
    const use *a = x, *b = y;
    return by_file(a, b) ? by_file(a, b) : compare(a->example - b->example, 0);
}

static void note_shared_images(lf_source source, const loft_dataset *dataset,
                               const lf_file_list *listing) {
    use *uses = lf_data_allocate(source, (size_t)dataset->count, sizeof *uses);
    if (!uses)
        return;
    for (int64_t i = 0; i < dataset->count; i++)
        uses[i] = (use){&listing->files[dataset->examples[i].origin], &dataset->examples[i]};
    qsort(uses, (size_t)dataset->count, sizeof *uses, by_file_and_example);
    lf_names shared = {0};
    for (const use *u = uses + 1; u < uses + dataset->count; u++)
        if (by_file(u - 1, u) == 0 && strcmp(u[-1].example->name, u->example->name) != 0)
            lf_add_name(&shared, "%s is in %s and in %s", u->example->path, u[-1].example->name,
                        u->example->name);
    free(uses);
    lf_note_names(source, "images that are in two classes", &shared);
}

static void note_summary(lf_source source, const loft_dataset *dataset) {
    static const char *const names[] = {"in no split", "train", "val", "test"};
    int64_t classes[LOFT_SPLIT_TEST + 1] = {0};
    for (int64_t i = 0; i < dataset->classes; i++)
        classes[loft_dataset_split(dataset, i)]++;
    lf_names splits = {0};
    for (int split = 0; split <= LOFT_SPLIT_TEST; split++)
        if (classes[split] > 0)
            lf_add_name(&splits, "%" PRId64 " %s", classes[split], names[split]);
    lf_note(source, LOFT_NOTE_SUMMARY, "read %" PRId64 " image%s in %" PRId64 " class%s: %s",
            dataset->count, lf_plural(dataset->count), dataset->classes,
            dataset->classes == 1 ? "" : "es", splits.text);
}

void lf_note_dataset(lf_source source, const loft_dataset *dataset, const lf_file_list *listing) {
    if (!source.options->note)
        return;
    note_odd_labels(source, dataset);
    note_shared_images(source, dataset, listing);
    note_summary(source, dataset);
}
