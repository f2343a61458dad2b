/* Choosing, among a folder's or an archive's lists, folders and archives, those that give its
 * classes. What is not chosen gets a note. */
#include "data/dataset/load.h"
#include "data/dataset/names.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_TRIED_LISTS = 20 /* each try can read through a whole archive */
};

typedef struct chooser {
    lf_source source;
    lf_place place;
    lf_omissions left_out;
    json_t *listed; /* a set of the identities of the images that lists have named */
    int tried_lists;
    lf_names untried_lists;
    bool has_class_folders, has_split_folders;
} chooser;

static const lf_file *file_at(const chooser *c, int64_t number) {
    return &c->place.listing->files[number];
}

static bool has_examples(const chooser *c) {
    return c->place.dataset->count > c->place.first_example;
}

static bool has_split(const chooser *c, loft_split split) {
    for (int64_t i = c->place.first_example; i < c->place.dataset->count; i++)
        if (c->place.dataset->examples[i].split == split)
            return true;
    return false;
}

typedef struct identity {
    char text[40];
} identity;

static identity identity_of(const lf_file *file) {
    identity id;
    snprintf(id.text, sizeof id.text, "%" PRIx64 ":%" PRIx64, (uint64_t)file->volume,
             (uint64_t)file->entry);
    return id;
}

static bool is_listed(const chooser *c, const lf_file *file) {
    return json_object_get(c->listed, identity_of(file).text) != NULL;
}

static bool is_named_for_split(const lf_file *file) {
    const char *name = lf_last_part(file->name);
    return lf_may_name_split(name, lf_stem_length(name));
}

/* Folders */

/* The split of the class that an image's folder would be. */
static loft_split split_of_folder(const char *image, int *end) {
    const char *slash = memrchr(image, '/', (size_t)lf_folder_length(image));
    return lf_split_in(image, slash ? (int)(slash - image) : 0, end);
}

static bool are_in_one_folder(const char *a, const char *b) {
    return lf_folder_length(a) == lf_folder_length(b) &&
           !strncmp(a, b, (size_t)lf_folder_length(a));
}

/* "train" and "images" hold images of many classes. */
static bool is_in_class_folder(const char *image) {
    int end = lf_folder_length(image), split_end;
    lf_split_in(image, end, &split_end);
    return end != split_end && end != lf_end_of_part(image, end, "images");
}

/* Whether the images that no list names are in two or more class folders of this split. */
static bool has_class_folders(const chooser *c, loft_split split) {
    const char *first = NULL;
    for (int64_t i = c->place.first; i < c->place.end; i++) {
        const lf_file *file = file_at(c, i);
        if (file->kind != LF_IMAGE_FILE || split_of_folder(file->name, NULL) != split ||
            !is_in_class_folder(file->name) || is_listed(c, file))
            continue;
        first = first ? first : file->name;
        if (!are_in_one_folder(first, file->name))
            return true;
    }
    return false;
}

static bool add_by_folder(const chooser *c, int64_t image) {
    const char *name = file_at(c, image)->name;
    int split_end;
    lf_example example = {
        lf_data_text(c->source, "%.*s%c%s", lf_folder_length(name), name, '\0', lf_last_part(name)),
        split_of_folder(name, &split_end), image};
    example.label_start = split_end ? split_end + 1 : 0;
    return lf_add_example(c->source, c->place.dataset, example);
}

/* Beside lists, folders give only the splits that the lists do not. */
static bool add_folders(const chooser *c) {
    bool is_taken[LOFT_SPLIT_TEST + 1];
    for (loft_split split = 0; split <= LOFT_SPLIT_TEST; split++)
        is_taken[split] =
            !has_examples(c) || (split && !has_split(c, split) && has_class_folders(c, split));
    lf_names unlisted = {0};
    for (int64_t i = c->place.first; i < c->place.end; i++) {
        const lf_file *file = file_at(c, i);
        if (file->kind != LF_IMAGE_FILE || is_listed(c, file))
            continue;
        if (!is_taken[split_of_folder(file->name, NULL)])
            lf_add_name(&unlisted, "%s", file->name);
        else if (!add_by_folder(c, i))
            return false;
    }
    lf_note_names(c->source, "passed over images that no list names", &unlisted);
    return true;
}

/* Lists */

static void drop_examples_from(loft_dataset *dataset, int64_t first) {
    while (dataset->count > first)
        free(dataset->examples[--dataset->count].name);
}

/* Why a list that may be anything should not give the examples from `first` on; or null. */
static const char *objection(const chooser *c, int64_t list, int64_t first,
                             const lf_list_report *report) {
    bool gives_splits = report->has_splits || is_named_for_split(file_at(c, list));
    if (c->has_split_folders || (c->has_class_folders && !gives_splits))
        return "the folders give the classes; to use the list instead, give it as the path";
    const loft_dataset *dataset = c->place.dataset;
    for (int64_t i = first; i < dataset->count; i++)
        if (is_listed(c, file_at(c, dataset->examples[i].origin)))
            return "an earlier list names its images";
    return NULL;
}

static bool accept_list(const chooser *c, int64_t list, int64_t first,
                        const lf_list_report *report) {
    const loft_dataset *dataset = c->place.dataset;
    for (int64_t i = first; i < dataset->count; i++) {
        identity id = identity_of(file_at(c, dataset->examples[i].origin));
        if (json_object_set_new_nocheck(c->listed, id.text, json_true()) != 0)
            return LF_REFUSE(c->source, MEMORY, "out of memory for a list");
    }
    lf_source source = lf_at(c->source, file_at(c, list)->place);
    lf_note(source, LOFT_NOTE_SUMMARY, "it lists %" PRId64 " image%s", dataset->count - first,
            lf_plural(dataset->count - first));
    lf_note_names(source, "passed over lines that are titles or comments", &report->titles);
    lf_note_names(source, "lines whose split is not train, val or test", &report->odd_splits);
    return true;
}

/* A sure list's fault fails the load, except that a test list can be without labels. */
static bool try_list(const chooser *c, int64_t list) {
    loft_error error = {0};
    lf_source held = c->source;
    held.held = &error;
    lf_list_report report = {0};
    int64_t first = c->place.dataset->count;
    lf_add_listed_examples(held, &c->place, list, &report);
    const lf_file *file = file_at(c, list);
    const char *name = lf_last_part(file->name);
    bool is_sure = file->kind == LF_LIST_FILE;
    bool can_lack_labels = c->place.end - c->place.first > 1 &&
                           lf_split_named(name, lf_stem_length(name)) != LOFT_SPLIT_TRAIN;
    if (error.status == LOFT_ERROR_MEMORY ||
        (error.status && is_sure && !(report.lacks_labels && can_lack_labels))) {
        loft_fail(error.status, c->source.function, "%s", error.message);
        return false;
    }
    const char *cause = is_sure ? NULL : objection(c, list, first, &report);
    if (!error.status && !cause)
        return accept_list(c, list, first, &report);
    drop_examples_from(c->place.dataset, first);
    if (error.status)
        lf_note(lf_at(c->source, NULL), LOFT_NOTE_DOUBT, "passed over %s", error.message);
    else
        lf_note(lf_at(c->source, NULL), LOFT_NOTE_DOUBT, "passed over %s: %s", file->place, cause);
    return true;
}

/* Sure lists come first, then those that are named for a split, and the others only if none of
 * those has been used. */
static int turn_of(const lf_file *file) {
    if (file->kind == LF_POSSIBLE_LIST)
        return is_named_for_split(file) ? 1 : 2;
    return file->kind == LF_LIST_FILE ? 0 : -1;
}

static bool add_lists(chooser *c) {
    for (int turn = 0; turn < 3; turn++) {
        bool is_settled = turn == 2 && has_examples(c);
        for (int64_t i = c->place.first; i < c->place.end; i++) {
            const lf_file *file = file_at(c, i);
            if (turn_of(file) != turn)
                continue;
            if (turn > 0 && (is_settled || c->tried_lists == MOST_TRIED_LISTS ||
                             strcasestr(lf_last_part(file->name), "submission"))) {
                lf_add_name(&c->untried_lists, "%s", file->name);
                continue;
            }
            c->tried_lists += turn > 0;
            if (!try_list(c, i))
                return false;
        }
    }
    lf_note_names(c->source, "passed over other lists", &c->untried_lists);
    return true;
}

/* Archives */

/* Beside loose images an archive is likely their source, unless it has a split that they lack. */
static bool add_archives(chooser *c) {
    bool is_alone = !has_examples(c), is_missing[LOFT_SPLIT_TEST + 1] = {false};
    for (loft_split split = LOFT_SPLIT_TRAIN; split <= LOFT_SPLIT_TEST; split++)
        is_missing[split] = !has_split(c, split) && !has_split(c, LOFT_SPLIT_NONE);
    for (int64_t i = c->place.first; i < c->place.end; i++) {
        const lf_file *file = file_at(c, i);
        const char *name = lf_last_part(file->name);
        if (file->kind != LF_ARCHIVE_FILE)
            continue;
        bool is_wanted = is_missing[lf_split_named(name, lf_stem_length(name))] ||
                         (is_alone && lf_has_extension(name, ".zip.tar.gz.tgz"));
        if (!is_wanted)
            lf_add_name(&c->left_out.archives, "%s", file->name);
        else if (!lf_add_path(lf_at(c->source, file->place), c->place.dataset, c->place.listing))
            return false;
    }
    return true;
}

static bool refuse_emptiness(const chooser *c) {
    const lf_omissions *found = &c->left_out;
    if (found->pickles.count)
        return LF_REFUSE(c->source, FORMAT,
                         "it has no PNG or JPEG file, but Python pickles: " LF_PICKLE_ADVICE);
    if (found->archives.count)
        return LF_REFUSE(c->source, FORMAT, "it has no PNG or JPEG file: unpack %s",
                         found->archives.text);
    return LF_REFUSE(c->source, FORMAT, "it has no PNG or JPEG file%s%s",
                     found->others.count ? ", only " : "", found->others.text);
}

static bool choose(chooser *c) {
    for (loft_split split = LOFT_SPLIT_TRAIN; split <= LOFT_SPLIT_TEST; split++)
        c->has_split_folders |= has_class_folders(c, split);
    c->has_class_folders = has_class_folders(c, LOFT_SPLIT_NONE);
    if (!add_lists(c) || !add_folders(c) || !add_archives(c))
        return false;
    if (!has_examples(c))
        return refuse_emptiness(c);
    lf_note_omissions(c->source, &c->left_out);
    return true;
}

bool lf_add_path(lf_source source, loft_dataset *dataset, lf_file_list *listing) {
    chooser c = {source, {dataset, listing, listing->count, 0, dataset->count}};
    if (!lf_list_files(source, listing, &c.left_out))
        return false;
    c.place.end = listing->count;
    c.listed = json_object();
    bool fine = c.listed ? choose(&c) : LF_REFUSE(source, MEMORY, "out of memory");
    json_decref(c.listed);
    return fine;
}
