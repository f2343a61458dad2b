#include "data/dataset/files.h"

#include "data/dataset/names.h"
#include "data/image/image.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    DEEPEST = 64,
    LONGEST_NAME = 4096
};

typedef struct lister {
    lf_file_list *listing;
    int64_t first; /* the first file that this path adds */
    lf_omissions *left_out;
    lf_file_list links; /* an archive's hard links, with their first names as their places */
} lister;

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

int64_t lf_find_file(const lf_file_list *listing, int64_t first, int64_t end, const char *name) {
    if (first == end)
        return -1;
    const lf_file *found = bsearch(&(lf_file){.name = (char *)name}, listing->files + first,
                                   (size_t)(end - first), sizeof *found, by_name);
    return found ? found - listing->files : -1;
}

static void sort_files(const lister *l) {
    if (l->listing->count > l->first)
        qsort(l->listing->files + l->first, (size_t)(l->listing->count - l->first), sizeof(lf_file),
              by_name);
}

static void leave_out(const lister *l, const char *name) {
    lf_names *kind = &l->left_out->others;
    if (lf_has_extension(name, ".bak"))
        kind = &l->left_out->litter;
    else if (lf_is_archive_name(name))
        kind = &l->left_out->archives;
    else if (lf_has_extension(name, ".json.jsonl.xlsx.xls.ods.parquet"))
        kind = &l->left_out->lists;
    else if (lf_has_extension(name, ".pkl.pickle"))
        kind = &l->left_out->pickles;
    lf_add_name(kind, "%s", name);
}

void lf_note_omissions(lf_source source, const lf_omissions *left_out) {
    lf_note_names(source, "passed over archives", &left_out->archives);
    lf_note_names(source, "passed over what may be lists, but is not CSV", &left_out->lists);
    lf_note_names(source, "passed over pickles", &left_out->pickles);
    lf_note_names(source, "passed over links that loop or lead to no image", &left_out->links);
    lf_note_names(source, "passed over files that are not images", &left_out->others);
    lf_note_names(source, "passed over hidden files and backups", &left_out->litter);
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

static bool add_from_disk(lf_source source, const lister *l, lf_file_kind kind, const char *name,
                          const struct stat *status) {
    return lf_add_file(source, l->listing,
                       (lf_file){kind, lf_plain_name(source, name, LF_FILE_NAME),
                                 lf_data_text(source, "%s", source.path), NULL,
                                 (int64_t)status->st_ino, (int64_t)status->st_dev});
}

/* A broken link without an extension may have been a class. It counts as an image, and so gets the
 * treatment of one that cannot be read. */
static bool visit(lf_source root, const lister *l, const FTSENT *entry, const char *name) {
    lf_source source = lf_at(root, entry->fts_path);
    int type = entry->fts_info;
    errno = entry->fts_errno;
    if (type == FTS_DNR || type == FTS_ERR || type == FTS_NS)
        return lf_refuse_errno(source);
    if (!check_depth(root, name))
        return false;
    bool is_file = type == FTS_F, is_broken = type == FTS_SLNONE;
    const struct stat *status = entry->fts_statp;
    if ((is_file || is_broken) && lf_is_list_name(name))
        return add_from_disk(source, l, LF_LIST_FILE, name, status);
    if (is_file && entry->fts_level == 1 && lf_is_archive_name(name))
        return add_from_disk(source, l, LF_ARCHIVE_FILE, name, status);
    if (((is_file || is_broken) && lf_is_image_name(name)) ||
        (is_file && starts_as_image(source.path)) || (is_broken && !strchr(entry->fts_name, '.')))
        return add_from_disk(source, l, LF_IMAGE_FILE, name, status);
    if (is_file && lf_may_be_list_name(name))
        return add_from_disk(source, l, LF_POSSIBLE_LIST, name, status);
    if (is_broken || type == FTS_DC)
        lf_add_name(&l->left_out->links, "%s", name);
    else if (type != FTS_D && type != FTS_DP)
        leave_out(l, name);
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

static int by_entry_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Names the files under `root` from `top` on. Links are followed, unless they would loop. */
static bool walk_tree(lf_source source, const lister *l, char *root, const char *top) {
    FTS *tree = fts_open((char *[]){root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_entry_name);
    if (!tree)
        return lf_refuse_errno(source);
    bool fine = true;
    for (FTSENT *entry = fts_read(tree); fine && entry; entry = fts_read(tree)) {
        char *name = lf_data_text(source, "%s%s", top, entry->fts_path + strlen(root));
        if (!name) {
            fine = false;
        } else if (entry->fts_level == 0 || !lf_is_litter(entry->fts_name)) {
            fine = visit(source, l, entry, name);
        } else if (entry->fts_info != FTS_DP) {
            lf_add_name(&l->left_out->litter, "%s", name);
            fts_set(tree, entry, FTS_SKIP);
        }
        free(name);
    }
    fts_close(tree);
    return fine;
}

static bool list_folder(lf_source source, const lister *l) {
    int length = (int)strlen(source.path);
    while (length > 1 && source.path[length - 1] == '/')
        length--;
    char *root = lf_data_text(source, "%.*s", length, source.path);
    char *top = root ? own_name(source, root) : NULL;
    bool fine = top && walk_tree(source, l, root, top);
    sort_files(l);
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

/* tar stores a file's second name as a link to its first. */
static bool add_entry(lf_source source, lister *l, const lf_archive *archive, lf_file_kind kind) {
    const char *target = archive_entry_hardlink(archive->entry);
    const char *stored = archive_entry_pathname(archive->entry);
    lf_file file = {
        kind, name_in(source, archive, stored), NULL, source.path, archive->number, -1 - l->first};
    if (file.name)
        file.place = target ? name_in(source, archive, target)
                            : lf_data_text(source, "%s: %s", source.path, file.name);
    return lf_add_file(source, target ? &l->links : l->listing, file);
}

static bool list_entry(lf_source source, lister *l, lf_archive *archive, const char *name) {
    unsigned type = archive_entry_filetype(archive->entry);
    bool is_hard_link = archive_entry_hardlink(archive->entry) != NULL;
    if (type == AE_IFDIR)
        return true;
    if (lf_is_litter(name)) {
        lf_add_name(&l->left_out->litter, "%s", name);
        return true;
    }
    if (type == AE_IFLNK) {
        if (lf_is_list_name(name) || lf_is_image_name(name) || !strchr(lf_last_part(name), '.'))
            return LF_REFUSE(source, FORMAT, "%.200s is a symbolic link: pack what it points to",
                             name);
        lf_add_name(&l->left_out->links, "%s", name);
        return true;
    }
    if (lf_is_list_name(name) && (is_hard_link || type == AE_IFREG))
        return add_entry(source, l, archive, LF_LIST_FILE);
    if ((is_hard_link && !lf_has_extension(name, ".bak")) ||
        (type == AE_IFREG && (lf_is_image_name(name) || entry_starts_as_image(archive, name))))
        return add_entry(source, l, archive, LF_IMAGE_FILE);
    if (type == AE_IFREG && lf_may_be_list_name(name))
        return add_entry(source, l, archive, LF_POSSIBLE_LIST);
    leave_out(l, name);
    return true;
}

static bool resolve_links(lf_source source, const lister *l) {
    lf_file_list *listing = l->listing;
    int64_t end = listing->count;
    sort_files(l);
    for (int64_t i = 0; i < l->links.count; i++) {
        lf_file link = l->links.files[i];
        int64_t target = lf_find_file(listing, l->first, end, link.place);
        bool is_named = link.kind == LF_LIST_FILE || lf_is_image_name(link.name);
        if (target < 0 && is_named)
            return LF_REFUSE(source, FORMAT,
                             "%.100s is a link to %.100s, which is not an image in it", link.name,
                             link.place);
        if (!is_named && (target < 0 || listing->files[target].kind != LF_IMAGE_FILE)) {
            lf_add_name(&l->left_out->links, "%s", link.name);
            continue;
        }
        link.entry = listing->files[target].entry;
        link.place = lf_data_text(source, "%s: %s", source.path, link.name);
        link.name = lf_data_text(source, "%s", link.name);
        if (!lf_add_file(source, listing, link))
            return false;
    }
    sort_files(l);
    return true;
}

/* The name of a file in the one folder that the images and sure lists are all in; or null. */
static const char *name_in_top_folder(const lister *l) {
    const char *first = NULL;
    for (int64_t i = l->first; i < l->listing->count; i++) {
        const lf_file *file = &l->listing->files[i];
        if (file->kind == LF_POSSIBLE_LIST)
            continue;
        first = first ? first : file->name;
        if (!strchr(first, '/') || strncmp(first, file->name, strcspn(first, "/") + 1) != 0)
            return NULL;
    }
    return first;
}

/* Names the files as unpacking would: in a folder named as the archive is, unless they are in one
 * already. A name such as "test.zip" is kept even then, so that the split is not lost. */
static bool put_in_folder(lf_source source, const lister *l) {
    char *stem = lf_plain_name(source, lf_last_part(source.path), LF_FILE_NAME);
    while (stem && lf_has_extension(stem, ".zip.tar.gz.tgz"))
        *strrchr(stem, '.') = '\0';
    const char *top = name_in_top_folder(l);
    loft_split split = stem ? lf_split_named(stem, (int)strlen(stem)) : LOFT_SPLIT_NONE;
    bool is_needed = !top || (split && split != lf_split_named(top, (int)strcspn(top, "/")));
    bool fine = stem != NULL;
    for (int64_t i = l->first; fine && is_needed && i < l->listing->count; i++) {
        lf_file *file = &l->listing->files[i];
        char *name = lf_data_text(source, "%s/%s", stem, file->name);
        free(file->name);
        file->name = name;
        fine = name != NULL;
    }
    free(stem);
    return fine;
}

static bool list_entries(lf_source source, lister *l, lf_archive *archive) {
    while (lf_archive_next(source, archive)) {
        if (!archive->entry)
            return true;
        const char *stored = archive_entry_pathname(archive->entry);
        if (!check_depth(source, stored) ||
            !list_entry(source, l, archive, lf_without_leading_dots(stored)))
            return false;
    }
    return false;
}

static bool list_archive(lf_source source, lister *l) {
    lf_archive archive;
    bool fine = lf_archive_open(source, &archive, LF_PATHS_EXPECTED);
    locale_t before = uselocale(archive.utf8);
    fine = fine && list_entries(source, l, &archive);
    uselocale(before);
    lf_archive_close(&archive);
    fine = fine && resolve_links(source, l) && put_in_folder(source, l);
    lf_file_list_free(&l->links);
    return fine;
}

bool lf_list_files(lf_source source, lf_file_list *listing, lf_omissions *left_out) {
    lister l = {listing, listing->count, left_out};
    struct stat status;
    if (stat(source.path, &status) != 0)
        return lf_refuse_errno(source);
    if (S_ISDIR(status.st_mode))
        return list_folder(source, &l);
    if (!S_ISREG(status.st_mode))
        return LF_REFUSE(source, IO, "it is not a folder or a file");
    if (lf_has_extension(source.path, ".csv.tsv.txt"))
        return add_from_disk(source, &l, LF_LIST_FILE, lf_last_part(source.path), &status);
    if (lf_is_image_name(source.path) || starts_as_image(source.path))
        return add_from_disk(source, &l, LF_IMAGE_FILE, lf_last_part(source.path), &status);
    return list_archive(source, &l);
}
