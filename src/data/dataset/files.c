#include "data/dataset/files.h"

#include "data/dataset/names.h"
#include "data/image/image.h"

#include <assert.h>
#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    LARGEST_FILE = 1 << 28,
    DEEPEST = 64,
    LONGEST_NAME = 4096
};

static const char expected[] = "a folder, a CSV list or a whole zip or tar.gz archive";

bool lf_add_file(lf_source source, lf_file_list *listing, lf_file file) {
    lf_file *more = file.name && file.place
                        ? lf_data_grow(source, listing->files, listing->count, sizeof *more)
                        : NULL;
    if (more) {
        listing->files = more;
        more[listing->count++] = file;
    } else {
        free(file.name);
        free(file.place);
    }
    return more;
}

void lf_file_list_free(const lf_file_list *listing) {
    for (int64_t i = 0; i < listing->count; i++) {
        free(listing->files[i].name);
        free(listing->files[i].place);
    }
    free(listing->files);
}

static int by_name(const void *x, const void *y) {
    return strcmp(((const lf_file *)x)->name, ((const lf_file *)y)->name);
}

int64_t lf_find_file(const lf_file_list *listing, int64_t first, const char *name) {
    const lf_file *found = bsearch(&(lf_file){.name = (char *)name}, listing->files + first,
                                   (size_t)(listing->count - first), sizeof *found, by_name);
    return found ? found - listing->files : -1;
}

static bool is_list_name(const char *path) {
    const char *name = lf_last_part(path);
    return lf_has_extension(name, ".csv") && lf_split_in(name, (int)strlen(name) - 4);
}

static bool check_depth(lf_source source, const char *name) {
    size_t depth = 0;
    for (const char *c = name; *c; c++)
        depth += *c == '/';
    if (depth > DEEPEST || strlen(name) > LONGEST_NAME)
        return LF_REFUSE(source, FORMAT,
                         "a path in it is over the limit of 64 folders or 4096 bytes: %.200s",
                         name);
    return true;
}

/* A folder tree */

static bool starts_as_image(const char *path) {
    if (lf_has_extension(path, ".bak"))
        return false;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return false;
    uint8_t head[LF_SIGNATURE_BYTES];
    size_t size = fread(head, 1, sizeof head, file);
    fclose(file);
    return lf_is_image(head, size);
}

static bool add_from_disk(lf_source source, lf_file_list *listing, lf_file_kind kind,
                          const char *name) {
    return lf_add_file(source, listing,
                       (lf_file){kind, lf_plain_name(source, name, LF_FILE_NAME),
                                 lf_data_text(source, "%s", source.path)});
}

static bool visit(lf_source root, lf_file_list *listing, const FTSENT *entry, const char *name) {
    lf_source source = {root.function, entry->fts_path};
    errno = entry->fts_info == FTS_SLNONE ? ENOENT : entry->fts_errno;
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS ||
        (entry->fts_info == FTS_SLNONE && (lf_is_image_name(name) || is_list_name(name))))
        return lf_refuse_errno(source);
    if (!check_depth(root, name))
        return false;
    if (entry->fts_info != FTS_F)
        return true;
    if (is_list_name(name))
        return add_from_disk(source, listing, LF_LIST_FILE, name);
    if (entry->fts_level == 1 && lf_has_extension(name, ".zip.tar.gz.tgz"))
        return add_from_disk(source, listing, LF_ARCHIVE_FILE, name);
    if (lf_is_image_name(name) || starts_as_image(source.path))
        return add_from_disk(source, listing, LF_IMAGE_FILE, name);
    return true;
}

/* For free(); or null. A link keeps its own name, and "." takes its folder's. */
static char *own_name(lf_source source, const char *root) {
    const char *last = lf_last_part(root);
    bool is_only_dots = last[strspn(last, ".")] == '\0';
    char *resolved = is_only_dots ? realpath(root, NULL) : NULL;
    char *name = lf_data_text(source, "%s", resolved ? lf_last_part(resolved) : last);
    free(resolved);
    return name;
}

/* Names the files under `root` from `top` on. Links are followed, and fts passes over those that
 * would loop. */
static bool walk_tree(lf_source source, lf_file_list *listing, char *root, const char *top) {
    FTS *tree = fts_open((char *[]){root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return lf_refuse_errno(source);
    bool fine = true;
    for (FTSENT *entry = fts_read(tree); fine && entry; entry = fts_read(tree)) {
        if (entry->fts_level > 0 && lf_is_litter(entry->fts_name)) {
            fts_set(tree, entry, FTS_SKIP);
            continue;
        }
        char *name = lf_data_text(source, "%s%s", top, entry->fts_path + strlen(root));
        fine = name && visit(source, listing, entry, name);
        free(name);
    }
    fts_close(tree);
    return fine;
}

static bool list_folder(lf_source source, lf_file_list *listing) {
    int length = (int)strlen(source.path);
    while (length > 1 && source.path[length - 1] == '/')
        length--;
    char *root = lf_data_text(source, "%.*s", length, source.path);
    char *top = root ? own_name(source, root) : NULL;
    bool fine = top && walk_tree(source, listing, root, top);
    free(root);
    free(top);
    return fine;
}

/* An archive */

static char *name_in(lf_source source, const lf_archive *archive, const char *name) {
    bool is_zip =
        (archive_format(archive->reader) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_ZIP;
    return lf_plain_name(source, name, is_zip ? LF_ZIP_NAME : LF_FILE_NAME);
}

static bool entry_starts_as_image(lf_archive *archive, const char *name) {
    uint8_t head[LF_SIGNATURE_BYTES];
    return !lf_has_extension(name, ".bak") &&
           archive_read_data(archive->reader, head, sizeof head) == sizeof head &&
           lf_is_image(head, sizeof head);
}

/* tar stores a file's second name as a link to its first. Until they are resolved, `links` has
 * those, with the first name as their place. */
static bool list_entry(lf_source source, lf_archive *archive, const char *name,
                       lf_file_list *listing, lf_file_list *links) {
    const char *target = archive_entry_hardlink(archive->entry);
    unsigned type = archive_entry_filetype(archive->entry);
    bool is_named = is_list_name(name) || lf_is_image_name(name);
    if (type == AE_IFLNK && (is_named || !strchr(lf_last_part(name), '.')))
        return LF_REFUSE(source, FORMAT, "%.200s is a symbolic link: pack what it points to", name);
    bool is_wanted =
        target ? is_named : type == AE_IFREG && (is_named || entry_starts_as_image(archive, name));
    if (!is_wanted)
        return true;
    lf_file file = {.kind = is_list_name(name) ? LF_LIST_FILE : LF_IMAGE_FILE,
                    .archive = source.path,
                    .entry = archive->number};
    file.name = lf_data_text(source, "%s", name);
    if (target) {
        file.place = name_in(source, archive, target);
        return lf_add_file(source, links, file);
    }
    file.place = lf_data_text(source, "%s: %s", source.path, name);
    return lf_add_file(source, listing, file);
}

static void sort_from(const lf_file_list *listing, int64_t first) {
    if (listing->count > first)
        qsort(listing->files + first, (size_t)(listing->count - first), sizeof(lf_file), by_name);
}

static bool resolve_links(lf_source source, lf_file_list *listing, int64_t first,
                          const lf_file_list *links) {
    int64_t end = listing->count;
    sort_from(listing, first);
    for (int64_t i = 0; i < links->count; i++) {
        lf_file link = links->files[i];
        int64_t target = end > first
                             ? lf_find_file(&(lf_file_list){listing->files, end}, first, link.place)
                             : -1;
        if (target < 0)
            return LF_REFUSE(source, FORMAT,
                             "%.100s is a link to %.100s, which is not an image in it", link.name,
                             link.place);
        if (!lf_add_file(source, listing,
                         (lf_file){link.kind, lf_data_text(source, "%s", link.name),
                                   lf_data_text(source, "%s: %s", source.path, link.name),
                                   source.path, listing->files[target].entry}))
            return false;
    }
    if (links->count > 0)
        sort_from(listing, first);
    return true;
}

/* The length of the one folder that the sorted files from `first` on are all in; or 0. */
static int top_folder_length(const lf_file_list *listing, int64_t first) {
    const char *name = listing->files[first].name, *last = listing->files[listing->count - 1].name;
    size_t length = strcspn(name, "/");
    return name[length] && !strncmp(name, last, length + 1) ? (int)length : 0;
}

/* Names the files as unpacking would: in a folder named as the archive is, unless they are in one
 * already. A name such as "test.zip" is kept even then, so that the split is not lost. */
static bool put_in_folder(lf_source source, const lf_file_list *listing, int64_t first) {
    char *stem = lf_plain_name(source, lf_last_part(source.path), LF_FILE_NAME);
    while (stem && lf_has_extension(stem, ".zip.tar.gz.tgz"))
        *strrchr(stem, '.') = '\0';
    int top = top_folder_length(listing, first);
    loft_split split = stem ? lf_split_in(stem, (int)strlen(stem)) : LOFT_SPLIT_NONE;
    bool is_needed = !top || (split && split != lf_split_in(listing->files[first].name, top));
    bool fine = stem != NULL;
    for (int64_t i = first; fine && is_needed && i < listing->count; i++) {
        char *name = lf_data_text(source, "%s/%s", stem, listing->files[i].name);
        free(listing->files[i].name);
        listing->files[i].name = name;
        fine = name != NULL;
    }
    free(stem);
    return fine;
}

static bool list_entries(lf_source source, lf_archive *archive, lf_file_list *listing,
                         lf_file_list *links) {
    while (lf_archive_next(source, archive)) {
        if (!archive->entry)
            return true;
        const char *stored = archive_entry_pathname(archive->entry);
        if (!check_depth(source, stored))
            return false;
        char *name = name_in(source, archive, stored);
        if (!name)
            return false;
        bool fine = lf_is_litter(name) || list_entry(source, archive, name, listing, links);
        free(name);
        if (!fine)
            return false;
    }
    return false;
}

static bool list_archive(lf_source source, lf_file_list *listing) {
    lf_archive archive;
    lf_file_list links = {0};
    int64_t first = listing->count;
    bool fine = lf_archive_open(source, &archive, expected);
    locale_t before = uselocale(archive.utf8);
    fine = fine && list_entries(source, &archive, listing, &links);
    uselocale(before);
    lf_archive_close(&archive);
    fine = fine && resolve_links(source, listing, first, &links);
    if (fine && listing->count > first)
        fine = put_in_folder(source, listing, first);
    lf_file_list_free(&links);
    return fine;
}

bool lf_list_files(lf_source source, lf_file_list *listing) {
    struct stat status;
    if (stat(source.path, &status) != 0)
        return lf_refuse_errno(source);
    if (S_ISDIR(status.st_mode))
        return list_folder(source, listing);
    if (!S_ISREG(status.st_mode))
        return LF_REFUSE(source, IO, "it is not a folder or a file");
    if (lf_has_extension(source.path, ".csv.tsv.txt"))
        return add_from_disk(source, listing, LF_LIST_FILE, lf_last_part(source.path));
    if (starts_as_image(source.path))
        return add_from_disk(source, listing, LF_IMAGE_FILE, lf_last_part(source.path));
    return list_archive(source, listing);
}

/* Reading */

static uint8_t *room_for_file(lf_source source, int64_t size) {
    if (size <= LARGEST_FILE)
        return lf_data_allocate(source, (size_t)size, 1);
    LF_REFUSE(source, FORMAT, "it is over the limit of 256 MiB for an image or a list");
    return NULL;
}

static uint8_t *read_from_disk(lf_source source, int64_t *size) {
    FILE *file = lf_open_file(source, size);
    if (!file)
        return NULL;
    uint8_t *bytes = room_for_file(source, *size);
    if (bytes)
        *size = (int64_t)fread(bytes, 1, (size_t)*size, file);
    if (ferror(file)) {
        lf_refuse_errno(source);
        free(bytes);
        bytes = NULL;
    }
    fclose(file);
    return bytes;
}

/* An archive is a stream, so to go back is to open it again. */
static bool move_to(lf_source source, lf_cursor *cursor, const lf_file *file) {
    lf_archive *archive = &cursor->archive;
    source.path = file->archive;
    bool is_ahead = cursor->path == file->archive && archive->number < file->entry;
    cursor->path = NULL; /* until it has arrived */
    if (!is_ahead) {
        lf_archive_close(archive);
        if (!lf_archive_open(source, archive, expected))
            return false;
    }
    while (archive->number < file->entry) {
        if (!lf_archive_next(source, archive))
            return false;
        if (!archive->entry)
            return LF_REFUSE(source, IO, "it changed while it was read");
    }
    assert(archive->number == file->entry);
    cursor->path = file->archive;
    return true;
}

uint8_t *lf_read_file(lf_source source, lf_cursor *cursor, const lf_file *file, int64_t *size) {
    source.path = file->place;
    if (!file->archive)
        return read_from_disk(source, size);
    if (!move_to(source, cursor, file))
        return NULL;
    *size = archive_entry_size(cursor->archive.entry);
    uint8_t *bytes = room_for_file(source, *size);
    if (bytes && lf_archive_read(source, &cursor->archive, bytes, *size) &&
        lf_archive_finish_entry(source, &cursor->archive))
        return bytes;
    free(bytes);
    return NULL;
}
