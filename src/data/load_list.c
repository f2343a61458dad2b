/* Finding the images that a list names. */
#include "data/csv.h"
#include "data/load.h"
#include "data/names.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utf8proc.h>

typedef struct spelling {
    char *folded; /* without case, width or a final full stop */
    const char *label;
    int line;
} spelling;

typedef struct list_reader {
    lf_source source;
    loft_dataset *dataset;
    lf_listing *listing;
    int64_t first;
    lf_file list;
    char *stem; /* its name without the extension */
    spelling *spellings;
    int64_t spelling_count;
} list_reader;

static bool is_file(const char *path) {
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

/* The disk can have the accents of `relative` composed or apart. */
static int64_t find_on_disk(const list_reader *r, const char *relative) {
    const char *list = r->list.place;
    int folder = *relative == '/' ? 0 : (int)(lf_last_part(list) - list);
    char *path = lf_data_text(r->source, "%.*s%s", folder, list, relative);
    bool is_found = is_file(path);
    for (int form = 0; !is_found && form < 2; form++) {
        char *spelled = (char *)(form ? utf8proc_NFD : utf8proc_NFC)((const uint8_t *)relative);
        free(path);
        path = spelled ? lf_data_text(r->source, "%.*s%s", folder, list, spelled) : NULL;
        is_found = is_file(path);
        free(spelled);
    }
    if (!is_found) {
        free(path);
        return -1;
    }
    lf_file image = {LF_IMAGE_FILE, lf_data_text(r->source, "%s", relative), path};
    return lf_add_file(r->source, r->listing, image) ? r->listing->count - 1 : -1;
}

static int64_t find_in_archive(const list_reader *r, const char *relative) {
    const char *list = r->list.name;
    int folder = (int)(lf_last_part(list) - list);
    for (; folder > 0 && !strncmp(relative, "../", 3); relative += 3)
        for (folder--; folder > 0 && list[folder - 1] != '/';)
            folder--;
    char *plain = lf_plain_name(r->source, relative, "UTF-8");
    char *name = plain ? lf_data_text(r->source, "%.*s%s", folder, list, plain) : NULL;
    int64_t found = name ? lf_find_file(r->listing, r->first, name) : -1;
    free(plain);
    free(name);
    return found;
}

/* Beside the list, in "images" or in a folder named as the list is: first in the label's folder
 * there, since classes can have files of the same name. */
static int64_t find_image(const list_reader *r, const char *file, const char *label) {
    const char *folders[] = {"", "images", lf_last_part(r->stem)};
    int64_t found = -1;
    for (int i = 0; i < 6 && found < 0; i++) {
        const char *folder = folders[i % 3], *inner = i < 3 && *file != '/' ? label : "";
        char *relative = lf_data_text(r->source, "%s%s%s%s%s", folder, *folder ? "/" : "", inner,
                                      *inner ? "/" : "", file);
        if (relative)
            found = (r->list.archive ? find_in_archive : find_on_disk)(r, relative);
        free(relative);
    }
    return found;
}

/* Of the latest example's label. */
static bool note_spelling(list_reader *r, int line) {
    const char *label = r->dataset->examples[r->dataset->count - 1].name + strlen(r->stem) + 1;
    spelling *more = lf_data_grow(r->source, r->spellings, r->spelling_count, sizeof *more);
    if (!more)
        return false;
    r->spellings = more;
    char *folded = (char *)utf8proc_NFKC_Casefold((const uint8_t *)label);
    if (!folded)
        return LF_REFUSE(r->source, MEMORY, "out of memory for a name");
    if (*folded && folded[strlen(folded) - 1] == '.')
        folded[strlen(folded) - 1] = '\0';
    more[r->spelling_count++] = (spelling){folded, label, line};
    return true;
}

static int by_folded(const void *x, const void *y) {
    const spelling *a = x, *b = y;
    int order = strcmp(a->folded, b->folded);
    return order ? order : a->line - b->line;
}

/* "Crow" beside "crow" is more likely a slip than another class, but only the user knows. */
static bool check_spellings(const list_reader *r) {
    qsort(r->spellings, (size_t)r->spelling_count, sizeof *r->spellings, by_folded);
    for (const spelling *a = r->spellings, *b = a + 1; b < r->spellings + r->spelling_count;
         a = b++)
        if (!strcmp(a->folded, b->folded) && strcmp(a->label, b->label) != 0)
            return LF_REFUSE(r->source, FORMAT,
                             "line %d has the label \"%.100s\" and line %d \"%.100s\": spell them "
                             "alike, or tell them apart",
                             a->line, a->label, b->line, b->label);
    return true;
}

static bool add_row(void *user, int line, const char *written, const char *label) {
    list_reader *r = user;
    char *file = lf_data_text(r->source, "%s", written);
    for (char *at = file; at && (at = strchr(at, '\\'));)
        *at = '/';
    int64_t image = file ? find_image(r, file, label) : -1;
    if (image < 0)
        LF_REFUSE(r->source, IO, "line %d names \"%.200s\", which is not beside it or in images/",
                  line, written);
    char *plain_file = image >= 0 ? lf_plain_name(r->source, file, "UTF-8") : NULL;
    char *plain_label = plain_file ? lf_composed(r->source, label, "UTF-8") : NULL;
    const char *list = lf_last_part(r->stem);
    bool fine =
        plain_label && lf_add_example(r->source, r->dataset,
                                      (lf_example){lf_data_text(r->source, "%s/%s%c%s", r->stem,
                                                                plain_label, '\0', plain_file),
                                                   lf_split_in(list, (int)strlen(list)), image});
    free(file);
    free(plain_file);
    free(plain_label);
    return fine && note_spelling(r, line);
}

bool lf_add_listed_examples(lf_source source, loft_dataset *dataset, lf_listing *listing,
                            int64_t first, int64_t list) {
    lf_file file = listing->files[list];
    source.path = file.place;
    list_reader r = {
        source,
        dataset,
        listing,
        first,
        file,
        lf_data_text(source, "%.*s", (int)(strrchr(file.name, '.') - file.name), file.name)};
    lf_cursor cursor = {0};
    int64_t size;
    uint8_t *bytes = r.stem ? lf_read_file(source, &cursor, &file, &size) : NULL;
    lf_archive_close(&cursor.archive);
    bool fine = bytes && lf_read_list(source, (const char *)bytes, (size_t)size, add_row, &r) &&
                check_spellings(&r);
    for (int64_t i = 0; i < r.spelling_count; i++)
        free(r.spellings[i].folded);
    free(r.spellings);
    free(bytes);
    free(r.stem);
    return fine;
}
