/* Finding the images that a list names. */
#include "data/dataset/csv.h"
#include "data/dataset/doubts.h"
#include "data/dataset/load.h"
#include "data/dataset/names.h"
#include "data/dataset/reading.h"

#include <assert.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utf8proc.h>

enum {
    MOST_LEVELS_UP = 2 /* splits/bertinetto/train.txt is two below the data set's folder */
};

typedef struct list_reader {
    lf_source source;
    const lf_place *place;
    lf_list_report *report;
    lf_file list;
    char *stem;    /* its name without the extension */
    int levels_up; /* from its folder to the one that its paths start from; the first row sets it */
    lf_label_use *labels;
    int64_t rows;
    json_t *names; /* in a list without labels: each name's line, until it has been found */
} list_reader;

/* Adds a file beside the list to the listing, and returns its number; or -1 if there is none. */
static int64_t add_if_present(const list_reader *r, const char *relative) {
    const char *list = r->list.place;
    int folder = *relative == '/' ? 0 : (int)(lf_last_part(list) - list);
    char *path = lf_data_text(r->source, "%.*s%s", folder, list, relative);
    struct stat status;
    if (!path || stat(path, &status) != 0 || !S_ISREG(status.st_mode)) {
        free(path);
        return -1;
    }
    lf_file image = {LF_IMAGE_FILE,
                     lf_data_text(r->source, "%s", relative),
                     path,
                     NULL,
                     (int64_t)status.st_ino,
                     (int64_t)status.st_dev};
    lf_file_list *listing = r->place->listing;
    return lf_add_file(r->source, listing, image) ? listing->count - 1 : -1;
}

/* The disk can have the accents of `relative` as they are written, composed or apart. */
static int64_t find_on_disk(const list_reader *r, const char *relative) {
    uint8_t *(*const forms[])(const uint8_t *) = {utf8proc_NFC, utf8proc_NFD};
    int64_t found = add_if_present(r, relative);
    for (int i = 0; i < 2 && found < 0; i++) {
        char *respelled = (char *)forms[i]((const uint8_t *)relative);
        if (respelled && strcmp(respelled, relative) != 0)
            found = add_if_present(r, respelled);
        free(respelled);
    }
    return found;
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
    char *plain = lf_plain_name(r->source, relative, LF_UTF8_TEXT);
    char *name = plain ? lf_data_text(r->source, "%.*s%s", folder, list, plain) : NULL;
    const lf_place *place = r->place;
    int64_t found = name ? lf_find_file(place->listing, place->first, place->end, name) : -1;
    free(plain);
    free(name);
    return found;
}

/* Looks for outer/inner/file. Either of the folders can be "". */
static int64_t find_under(const list_reader *r, const char *outer, const char *inner,
                          const char *file, const char *extension) {
    char *relative = lf_data_text(r->source, "%.*s%s%s%s%s%s%s", 3 * r->levels_up, "../../", outer,
                                  *outer ? "/" : "", inner, *inner ? "/" : "", file, extension);
    if (!relative)
        return -1;
    int64_t found = r->list.archive ? find_in_archive(r, relative) : find_on_disk(r, relative);
    free(relative);
    return found;
}

/* Beside the list, in "images" or "data", or in a folder named as the list or the row's split is:
 * first in the label's folder there, since classes can have files of the same name. */
static int64_t find_image(const list_reader *r, const lf_list_row *row) {
    static const char *const extensions[] = {"", ".jpg", ".png", ".jpeg", ".JPG", ".JPEG", ".PNG"};
    const char *outer[] = {"", "images", lf_last_part(r->stem), "data", row->split};
    const char *inner[] = {*row->file == '/' ? "" : row->label, ""};
    int endings = lf_is_image_name(row->file) ? 1 : sizeof extensions / sizeof *extensions;
    int64_t found = -1;
    for (int e = 0; e < endings && found < 0; e++)
        for (int i = 0; i < 2 && found < 0; i++)
            for (int o = 0; o < (*row->split ? 5 : 4) && found < 0; o++)
                found = find_under(r, outer[o], inner[i], row->file, extensions[e]);
    return found;
}

/* A row's split takes the place of its list's, as a folder between the list and the label. */
static bool add_listed(list_reader *r, const lf_list_row *row, int64_t image) {
    const char *list = lf_last_part(r->stem), *split = row->split;
    if (lf_may_name_split(split, (int)strlen(split))) {
        r->report->has_splits = true;
    } else if (*split) {
        lf_add_name(&r->report->odd_splits, "%d", row->line);
        split = "";
    }
    const char *named = *split ? split : list;
    lf_example example = {
        .split = lf_split_named(named, (int)strlen(named)), .origin = image, .is_listed = true};
    if (example.split && example.split == lf_split_named(list, (int)strlen(list)))
        split = "";
    example.label_start = (int)(strlen(r->stem) + 1 + strlen(split)) + (*split != '\0');
    char *file = lf_plain_name(r->source, row->file, LF_UTF8_TEXT);
    char *label = lf_composed(r->source, row->label, LF_UTF8_TEXT);
    if (file && label)
        example.name = lf_data_text(r->source, "%s/%s%s%s%c%s", r->stem, split, *split ? "/" : "",
                                    label, '\0', file);
    free(file);
    free(label);
    if (!example.name || !lf_add_example(r->source, r->place->dataset, example))
        return false;
    lf_label_use *more = lf_data_grow(r->source, r->labels, r->rows, sizeof *more);
    if (!more)
        return false;
    r->labels = more;
    more[r->rows++] = (lf_label_use){lf_label_of(&example), row->line};
    return true;
}

static bool add_named_image(list_reader *r, const lf_list_row *row, const char *written) {
    int64_t image = find_image(r, row);
    while (image < 0 && r->rows == 0 && r->levels_up < MOST_LEVELS_UP) {
        r->levels_up++;
        image = find_image(r, row);
    }
    if (image < 0)
        return LF_REFUSE(r->source, IO,
                         "line %d names \"%.200s\", which is not beside it or in images/",
                         row->line, written);
    return add_listed(r, row, image);
}

static bool remember_name(const list_reader *r, const lf_list_row *row) {
    char *name = lf_plain_name(r->source, row->file, LF_UTF8_TEXT);
    if (!name)
        return false;
    bool fine = json_object_set_new_nocheck(r->names, name, json_integer(row->line)) == 0;
    free(name);
    return fine || LF_REFUSE(r->source, MEMORY, "out of memory for a list");
}

static bool add_row(void *user, const lf_list_row *written) {
    list_reader *r = user;
    char *file = lf_data_text(r->source, "%s", written->file);
    if (!file)
        return false;
    for (char *c = file; *c; c++)
        if (*c == '\\')
            *c = '/';
    if (r->rows == 0)
        r->report->names_images = lf_is_image_name(file);
    lf_list_row row = {written->line, file, written->label ? written->label : "", written->split};
    bool fine = written->label || r->source.options->unlabelled
                    ? add_named_image(r, &row, written->file)
                    : remember_name(r, &row);
    free(file);
    return fine;
}

/* Where the list's name starts that the first `length` bytes of a path end with; or null. */
static const char *find_ending(const list_reader *r, const char *path, int length) {
    for (int start = 0; start < length; start++) {
        bool starts_part = start == 0 || path[start - 1] == '/';
        json_t *line =
            starts_part ? json_object_getn(r->names, path + start, (size_t)(length - start)) : NULL;
        if (line) {
            json_integer_set(line, 0);
            return path + start;
        }
    }
    return NULL;
}

/* Adds the image if the list names its folder, or itself with or without its extension. */
static bool add_if_selected(list_reader *r, int64_t image) {
    const char *name = r->place->listing->files[image].name, *file = lf_last_part(name);
    assert(name);
    int folder = lf_folder_length(name);
    const char *start = find_ending(r, name, folder);
    if (!start && !find_ending(r, name, (int)strlen(name)) &&
        !find_ending(r, name, (int)(file - name) + lf_stem_length(file)))
        return true;
    start = start ? start : name + parent_length(name, folder + 1);
    char *label = lf_data_text(r->source, "%.*s", (int)(name + folder - start), start);
    bool fine = label && add_listed(r, &(lf_list_row){0, file, label, ""}, image);
    free(label);
    return fine;
}

/* A list without labels picks among class folders: the folders themselves, or images in them. */
static bool add_selection(list_reader *r) {
    r->report->lacks_labels = true;
    for (int64_t i = r->place->first; i < r->place->end; i++)
        if (r->place->listing->files[i].kind == LF_IMAGE_FILE && !add_if_selected(r, i))
            return false;
    if (!r->labels || !strcmp(r->labels[0].label, r->labels[r->rows - 1].label))
        return LF_REFUSE(r->source, FORMAT, LF_NO_COLUMNS);
    const char *name;
    json_t *line;
    json_object_foreach(r->names, name, line) {
        if (json_integer_value(line) > 0)
            return LF_REFUSE(r->source, IO, "line %d names \"%.200s\", which is no folder or image",
                             (int)json_integer_value(line), name);
    }
    return true;
}

static bool read_list(list_reader *r) {
    lf_cursor cursor = {0};
    int64_t size;
    uint8_t *bytes = lf_read_file(r->source, &cursor, &r->list, &size);
    lf_archive_close(&cursor.archive);
    bool fine = bytes && lf_read_list(r->source, (const char *)bytes, (size_t)size, add_row, r,
                                      &r->report->titles);
    free(bytes);
    if (fine && json_object_size(r->names) > 0)
        return add_selection(r);
    return fine && lf_check_spellings(r->source, r->labels, r->rows);
}

bool lf_add_listed_examples(lf_source source, const lf_place *place, int64_t list,
                            lf_list_report *report) {
    lf_file file = place->listing->files[list];
    list_reader r = {lf_at(source, file.place), place, report, file, .names = json_object()};
    const char *extension = strrchr(file.name, '.');
    assert(extension);
    r.stem = lf_data_text(source, "%.*s", (int)(extension - file.name), file.name);
    bool fine = r.stem && (r.names ? read_list(&r) : LF_REFUSE(source, MEMORY, "out of memory"));
    json_decref(r.names);
    free(r.labels);
    free(r.stem);
    return fine;
}
