#include "data/files.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fts.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    LARGEST_FILE = 1 << 28
};

/* macOS adds __MACOSX to archives, with a "._" file for every real one. */
static bool is_hidden(const char *name) {
    return (name[0] == '.' && name[1] != '/') || !strncmp(name, "__MACOSX", 8);
}

static bool is_image_name(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot &&
           (!strcasecmp(dot, ".png") || !strcasecmp(dot, ".jpg") || !strcasecmp(dot, ".jpeg"));
}

static uint8_t *room_for_file(lf_source source, int64_t size) {
    if (size <= LARGEST_FILE)
        return lf_data_allocate(source, (size_t)size, 1);
    LF_REFUSE(source, FORMAT, "it is over the limit of 256 MiB for an image");
    return NULL;
}

static bool visit_file(lf_source source, const char *name, int64_t size, lf_file_fn *visit,
                       void *user) {
    uint8_t *bytes = room_for_file(source, size);
    FILE *file = bytes ? fopen(source.path, "rbe") : NULL;
    bool fine = file ? visit(user, source, name, bytes, fread(bytes, 1, (size_t)size, file))
                     : lf_refuse_errno(source);
    if (file)
        fclose(file);
    free(bytes);
    return fine;
}

/* Links are followed, and fts passes over those that would loop. */
static bool walk_folder(lf_source source, lf_file_fn *visit, void *user) {
    char *root = realpath(source.path, NULL);
    FTS *tree = root ? fts_open((char *[]){root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL) : NULL;
    bool fine = tree || lf_refuse_errno(source);
    for (FTSENT *entry; tree && fine && (entry = fts_read(tree));) {
        lf_source file = {source.function, entry->fts_path};
        errno = entry->fts_info == FTS_SLNONE ? ENOENT : entry->fts_errno;
        if (entry->fts_level > 0 && is_hidden(entry->fts_name))
            fts_set(tree, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_F && is_image_name(entry->fts_name))
            fine = visit_file(file, entry->fts_path + (strrchr(root, '/') + 1 - root),
                              entry->fts_statp->st_size, visit, user);
        else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR ||
                 (entry->fts_info == FTS_SLNONE && is_image_name(entry->fts_name)))
            fine = lf_refuse_errno(file);
    }
    if (tree)
        fts_close(tree);
    free(root);
    return fine;
}

static bool refuse_archive(lf_source source, struct archive *zip) {
    const char *cause = archive_error_string(zip);
    return LF_REFUSE(source, FORMAT, "it is not a folder or a whole zip archive: %s",
                     cause ? cause : "it is damaged");
}

static bool visit_entry(lf_source source, struct archive *zip, struct archive_entry *entry,
                        lf_file_fn *visit, void *user) {
    const char *name = archive_entry_pathname(entry);
    if (!name)
        return refuse_archive(source, zip);
    name += strncmp(name, "./", 2) ? 0 : 2;
    for (const char *part = name; part; part = strchr(part + 1, '/'))
        if (is_hidden(part + (*part == '/')))
            return true;
    if (archive_entry_filetype(entry) != AE_IFREG || !is_image_name(name))
        return true;
    char place[1024];
    snprintf(place, sizeof place, "%s: %s", source.path, name);
    source.path = place;
    int64_t size = archive_entry_size(entry);
    uint8_t *bytes = room_for_file(source, size), past_end;
    bool fine = bytes && ((archive_read_data(zip, bytes, (size_t)size) == size &&
                           archive_read_data(zip, &past_end, 1) == 0) ||
                          refuse_archive(source, zip));
    fine = fine && visit(user, source, name, bytes, (size_t)size);
    free(bytes);
    return fine;
}

/* libarchive converts names to the thread's locale, and C's has only ASCII. */
static bool walk_archive(lf_source source, lf_file_fn *visit, void *user) {
    struct archive *zip = archive_read_new();
    if (!zip)
        return LF_REFUSE(source, MEMORY, "out of memory");
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), before = uselocale(utf8);
    archive_read_support_format_zip_seekable(zip);
    bool fine = archive_read_open_filename(zip, source.path, 1 << 16) == ARCHIVE_OK ||
                refuse_archive(source, zip);
    struct archive_entry *entry;
    for (int status; fine && (status = archive_read_next_header(zip, &entry)) != ARCHIVE_EOF;)
        fine = status >= ARCHIVE_WARN ? visit_entry(source, zip, entry, visit, user)
                                      : refuse_archive(source, zip);
    archive_read_free(zip);
    uselocale(before);
    if (utf8)
        freelocale(utf8);
    return fine;
}

bool lf_for_each_image_file(lf_source source, lf_file_fn *visit, void *user) {
    struct stat status;
    if (stat(source.path, &status) != 0)
        return lf_refuse_errno(source);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return LF_REFUSE(source, IO, "it is not a folder or a file");
    return (S_ISDIR(status.st_mode) ? walk_folder : walk_archive)(source, visit, user);
}
