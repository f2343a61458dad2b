/* An .npz file is a zip archive of .npy files. */
#include "data/io/archive.h"
#include "data/io/paths.h"
#include "data/io/text.h"
#include "data/tensors/npy.h"

#include <stdlib.h>
#include <string.h>

typedef struct arrays {
    char **names;
    loft_tensor *tensors;
    int count;
} arrays;

static bool read_from_archive(lf_source source, void *archive, void *bytes, int64_t size) {
    return lf_archive_read(source, archive, bytes, size);
}

static bool make_room(lf_source source, arrays *all) {
    char **names = lf_data_grow(source, all->names, all->count, sizeof *names);
    if (!names)
        return false;
    all->names = names;
    loft_tensor *tensors = lf_data_grow(source, all->tensors, all->count, sizeof *tensors);
    if (!tensors)
        return false;
    all->tensors = tensors;
    return true;
}

static bool visit_entry(lf_source source, lf_archive *archive, const char *file, int stem,
                        lf_array_fn *visit, void *user) {
    char *place = lf_data_text(source, "%s: %s", source.path, file);
    if (!place)
        return false;
    source.path = place;
    lf_array array;
    bool fine = lf_read_array(source, read_from_archive, archive,
                              archive_entry_size(archive->entry), &array) &&
                lf_archive_finish_entry(source, archive) && visit(source, file, stem, &array, user);
    free(array.data);
    free(place);
    return fine;
}

static bool visit_entries(lf_source source, lf_archive *archive, lf_wanted_fn *is_wanted,
                          lf_array_fn *visit, void *user) {
    bool has_arrays = false, has_others = false;
    while (lf_archive_next(source, archive) && archive->entry) {
        const char *name = archive_entry_pathname(archive->entry);
        if (!lf_has_extension(name, ".npy") || !strncmp(name, "__MACOSX/", 9)) {
            has_others = true;
            continue;
        }
        has_arrays = true;
        int stem = (int)(strlen(name) - strlen(".npy"));
        if ((!is_wanted || is_wanted(name, stem, user)) &&
            !visit_entry(source, archive, name, stem, visit, user))
            return false;
    }
    if (has_others && !has_arrays)
        lf_refuse_format(source, archive->file, "an .npz file");
    return !loft_error_status();
}

bool lf_visit_npz(lf_source source, lf_wanted_fn *is_wanted, lf_array_fn *visit, void *user) {
    lf_archive archive;
    bool fine = lf_archive_open(source, &archive, "an .npz file");
    locale_t before = uselocale(archive.utf8);
    fine = fine && visit_entries(source, &archive, is_wanted, visit, user);
    uselocale(before);
    lf_archive_close(&archive);
    return fine;
}

static bool add_tensor(lf_source source, const char *name, int length, lf_array *array,
                       void *user) {
    arrays *all = user;
    if (!make_room(source, all))
        return false;
    all->names[all->count] = lf_data_text(source, "%.*s", length, name);
    all->tensors[all->count] = lf_tensor_of_array(source, array);
    all->count++;
    return !loft_error_status();
}

loft_params loft_npz_load(const char *path) {
    arrays all = {0};
    loft_params table = LOFT_NO_PARAMS;
    if (!loft_error_status() && lf_visit_npz((lf_source){__func__, path}, NULL, add_tensor, &all))
        table = loft_params_from((const char *const *)all.names, all.tensors, all.count);
    for (int i = 0; i < all.count; i++) {
        loft_release(all.tensors[i]);
        free(all.names[i]);
    }
    free(all.names);
    free(all.tensors);
    return table;
}

typedef struct writer {
    const lf_stored *tensors;
    int count;
    bool compress;
    lf_source source;
    FILE *file;
    struct archive *zip;
} writer;

/* libarchive leaks its compressor after a failed write, so it is not told of one. */
static la_ssize_t pass_on(struct archive *zip, void *user, const void *bytes, size_t size) {
    (void)zip;
    const writer *w = user;
    if (!ferror(w->file))
        lf_write_to_file(w->source, w->file, bytes, (int64_t)size);
    return (la_ssize_t)size;
}

static bool check_write(const writer *w, bool succeeded) {
    if (ferror(w->file)) /* pass_on has recorded it */
        return false;
    if (succeeded)
        return true;
    const char *cause = archive_error_string(w->zip);
    return LF_REFUSE(w->source, IO, "%s", cause ? cause : "it cannot be written");
}

/* An entry has no time, so equal tensors give equal files. */
static bool write_header(const writer *w, const char *name, int64_t size) {
    lf_source source = w->source;
    if (!lf_is_utf8(name, strlen(name)))
        return LF_REFUSE(source, ARGUMENT, "the name \"%s\" is not UTF-8", name);
    char *file = lf_data_text(source, "%s.npy", name);
    struct archive_entry *entry = file ? archive_entry_new() : NULL;
    if (entry) {
        archive_entry_set_pathname(entry, file);
        archive_entry_set_mode(entry, AE_IFREG | 0644);
        archive_entry_set_size(entry, size);
    }
    bool fine = entry ? check_write(w, archive_write_header(w->zip, entry) == ARCHIVE_OK)
                      : LF_REFUSE(source, MEMORY, "out of memory");
    archive_entry_free(entry);
    free(file);
    return fine;
}

/* libarchive counts a write's bytes in 32 bits. */
static bool write_to_archive(lf_source source, void *user, const void *bytes, int64_t size) {
    enum {
        PIECE = 1 << 24
    };
    (void)source;
    const writer *w = user;
    for (int64_t done = 0; done < size;) {
        size_t piece = size - done < PIECE ? (size_t)(size - done) : PIECE;
        int64_t written = archive_write_data(w->zip, (const char *)bytes + done, piece);
        if (!check_write(w, written > 0))
            return false;
        done += written;
    }
    return true;
}

static bool write_array(writer *w, const lf_stored *x) {
    lf_npy_head head = lf_npy_head_of(x);
    return write_header(w, x->name, head.size + lf_bytes_of(x)) &&
           write_to_archive(w->source, w, head.bytes, head.size) &&
           lf_write_elements(w->source, write_to_archive, w, x);
}

static bool open_zip(writer *w) {
    const char *compression = w->compress ? "deflate" : "store";
    int status = archive_write_set_format_zip(w->zip);
    if (status == ARCHIVE_OK)
        status = archive_write_set_format_option(w->zip, "zip", "compression", compression);
    if (status == ARCHIVE_OK)
        status = archive_write_set_bytes_per_block(w->zip, 0);
    if (status == ARCHIVE_OK)
        status = archive_write_open(w->zip, w, NULL, pass_on, NULL);
    return check_write(w, status == ARCHIVE_OK);
}

static bool write_arrays(lf_source source, FILE *file, void *user) {
    writer *w = user;
    w->file = file;
    w->zip = archive_write_new();
    if (!w->zip)
        return LF_REFUSE(source, MEMORY, "out of memory");
    locale_t utf8 = lf_new_utf8_locale();
    locale_t before = uselocale(utf8);
    bool fine = open_zip(w);
    for (int i = 0; fine && i < w->count; i++)
        fine = write_array(w, &w->tensors[i]);
    int status = archive_write_close(w->zip);
    if (!check_write(w, status == ARCHIVE_OK))
        fine = false;
    archive_write_free(w->zip);
    uselocale(before);
    if (utf8)
        freelocale(utf8);
    return fine;
}

loft_status loft_npz_save(const char *path, loft_params tensors, const loft_npz_options *options) {
    lf_source source = {__func__, path};
    loft_npz_options given;
    loft_scope scope = loft_scope_open(NULL);
    lf_stored *each = scope.id ? lf_stored_entries(source, tensors) : NULL;
    bool saved = each && lf_data_options(source, &given, sizeof given, options) &&
                 lf_save_file(source, write_arrays,
                              &(writer){each, loft_params_count(tensors), given.compress, source});
    free(each);
    loft_scope_cleanup(&scope);
    return saved ? LOFT_OK : loft_error_status();
}
