/* Finding the images that a list names. */
#include "data/dataset/csv.h"
#include "data/dataset/load.h"
#include "data/dataset/names.h"

#include <assert.h>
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
    lf_file_list *listing;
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

/* The path of a file beside the list, for free(); or null if there is none. */
static char *existing_path(const list_reader *r, const char *relative) {
    if (!relative)
        return NULL;
    const char *list = r->list.place;
    int folder = *relative == '/' ? 0 : (int)(lf_last_part(list) - list);
    char *path = lf_data_text(r->source, "%.*s%s", folder, list, relative);
    if (is_file(path))
        return path;
    free(path);
    return NULL;
}

/* The disk can have the accents of `relative` as they are written, composed or apart. */
static int64_t find_on_disk(const list_reader *r, const char *relative) {
    uint8_t *(*const forms[])(const uint8_t *) = {utf8proc_NFC, utf8proc_NFD};
    char *path = existing_path(r, relative);
    for (int i = 0; i < 2 && !path; i++) {
        char *respelled = (char *)forms[i]((const uint8_t *)relative);
        path = existing_path(r, respelled);
        free(respelled);
    }
    if (!path)
        return -1;
    lf_file image = {LF_IMAGE_FILE, lf_data_text(r->source, "%s", relative), path};
    return lf_add_file(r->source, r->listing, image) ? r->listing->count - 1 : -1;
}

/* Given the length of a path's folder, with its last slash, that of the folder above. */
static int parent_length(const char *path, int folder) {
    int length = folder - 1;
    while (length > 0 && path[length - 1] != '/')
        length--;
    return length;
}

static int64_t find_in_archive(const list_reader *r, const char *relative) {
    const char *list = r->list.name;
    int folder = (int)(lf_last_part(list) - list);
    while (folder > 0 && !strncmp(relative, "../", 3)) {
        relative += 3;
        folder = parent_length(list, folder);
    }
    char *plain = lf_plain_name(r->source, relative, LF_DECODED_TEXT);
    char *name = plain ? lf_data_text(r->source, "%.*s%s", folder, list, plain) : NULL;
    int64_t found = name ? lf_find_file(r->listing, r->first, name) : -1;
    free(plain);
    free(name);
    return found;
}

/* Looks for outer/inner/file, from the list's folder. Either of the folders can be "". */
static int64_t find_under(const list_reader *r, const char *outer, const char *inner,
                          const char *file) {
    char *relative = lf_data_text(r->source, "%s%s%s%s%s", outer, *outer ? "/" : "", inner,
                                  *inner ? "/" : "", file);
    if (!relative)
        return -1;
    int64_t found = r->list.archive ? find_in_archive(r, relative) : find_on_disk(r, relative);
    free(relative);
    return found;
}

/* Beside the list, in "images" or in a folder named as the list is: first in the label's folder
 * there, since classes can have files of the same name. */
static int64_t find_image(const list_reader *r, const char *file, const char *label) {
    const char *outer[] = {"", "images", lf_last_part(r->stem)};
    const char *inner[] = {*file == '/' ? "" : label, ""};
    for (int i = 0; i < 2; i++) {
        for (int o = 0; o < 3; o++) {
            int64_t found = find_under(r, outer[o], inner[i], file);
            if (found >= 0)
                return found;
        }
    }
    return -1;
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
    for (int64_t i = 1; i < r->spelling_count; i++) {
        const spelling *a = &r->spellings[i - 1], *b = &r->spellings[i];
        if (!strcmp(a->folded, b->folded) && strcmp(a->label, b->label) != 0)
            return LF_REFUSE(r->source, FORMAT,
                             "line %d has the label \"%.100s\" and line %d \"%.100s\": spell them "
                             "alike, or tell them apart",
                             a->line, a->label, b->line, b->label);
    }
    return true;
}

static bool add_listed(const list_reader *r, const char *file, const char *label, int64_t image) {
    char *plain_file = lf_plain_name(r->source, file, LF_DECODED_TEXT);
    char *plain_label = lf_composed(r->source, label, LF_DECODED_TEXT);
    const char *list = lf_last_part(r->stem);
    lf_example example = {.split = lf_split_in(list, (int)strlen(list)), .origin = image};
    if (plain_file && plain_label)
        example.name = lf_data_text(r->source, "%s/%s%c%s", r->stem, plain_label, '\0', plain_file);
    free(plain_file);
    free(plain_label);
    return lf_add_example(r->source, r->dataset, example);
}

static bool add_row(void *user, int line, const char *written, const char *label) {
    list_reader *r = user;
    char *file = lf_data_text(r->source, "%s", written);
    if (!file)
        return false;
    for (char *c = file; *c; c++)
        if (*c == '\\')
            *c = '/';
    int64_t image = find_image(r, file, label);
    if (image < 0)
        LF_REFUSE(r->source, IO, "line %d names \"%.200s\", which is not beside it or in images/",
                  line, written);
    bool fine = image >= 0 && add_listed(r, file, label, image);
    free(file);
    return fine && note_spelling(r, line);
}

bool lf_add_listed_examples(lf_source source, loft_dataset *dataset, lf_file_list *listing,
                            int64_t first, int64_t list) {
    lf_file file = listing->files[list];
    source.path = file.place;
    list_reader r = {source, dataset, listing, first, file};
    const char *extension = strrchr(file.name, '.');
    assert(extension);
    r.stem = lf_data_text(source, "%.*s", (int)(extension - file.name), file.name);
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
