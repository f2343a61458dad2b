#include "data/io/archive.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    BLOCK = 1 << 14,
    EMPTY_ZIP_BYTES = 22,
    ENTRY_BYTES = 256 /* so that empty entries count too */
};

static bool is_gzip_damaged(const lf_archive *archive) {
    int fault = Z_OK;
    if (archive->gzip)
        gzerror(archive->gzip, &fault);
    return fault != Z_OK;
}

static bool refuse_damage(lf_source source, const lf_archive *archive) {
    const char *cause = is_gzip_damaged(archive) ? NULL : archive_error_string(archive->reader);
    return LF_REFUSE(source, FORMAT, "the archive cannot be read: %s",
                     cause ? cause : "it is damaged or cut short");
}

static la_ssize_t unpack_block(struct archive *reader, void *user, const void **block) {
    (void)reader;
    const lf_archive *archive = user;
    *block = archive->block;
    return gzread(archive->gzip, archive->block, BLOCK);
}

static bool is_gzipped(FILE *file) {
    char head[2];
    return pread(fileno(file), head, 2, 0) == 2 && !memcmp(head, "\x1F\x8B", 2);
}

static bool open_gzipped(lf_source source, lf_archive *archive, const char *expected) {
    archive->block = lf_data_allocate(source, BLOCK, 1);
    if (!archive->block)
        return false;
    int descriptor = fcntl(fileno(archive->file), F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0)
        return lf_refuse_errno(source);
    archive->gzip = gzdopen(descriptor, "rb");
    if (!archive->gzip) {
        close(descriptor);
        return LF_REFUSE(source, MEMORY, "out of memory");
    }
    if (archive_read_open(archive->reader, archive, NULL, unpack_block, NULL) == ARCHIVE_OK)
        return true;
    if (is_gzip_damaged(archive))
        return refuse_damage(source, archive);
    return LF_REFUSE(source, FORMAT, "it is not %s: it is gzipped, and no tar archive is in it",
                     expected);
}

/* gzip's CRC follows the padding of the archive, which libarchive does not read. */
static bool finish_gzip(lf_source source, lf_archive *archive) {
    while (gzread(archive->gzip, archive->block, BLOCK) == BLOCK) {
        archive->allowance -= BLOCK;
        if (archive->allowance < 0)
            return LF_REFUSE(source, FORMAT,
                             "it expands to over the limit of " LF_EXPANSION_LIMITS);
    }
    return !is_gzip_damaged(archive) || refuse_damage(source, archive);
}

bool lf_archive_open(lf_source source, lf_archive *archive, const char *expected) {
    int64_t size;
    *archive = (lf_archive){.number = -1};
    archive->file = lf_open_file(source, &size);
    if (!archive->file)
        return false;
    archive->allowance = lf_most_expansion(size);
    archive->utf8 = lf_new_utf8_locale();
    archive->reader = archive_read_new();
    if (!archive->reader)
        return LF_REFUSE(source, MEMORY, "out of memory");
    if (size == EMPTY_ZIP_BYTES) /* which the seeking reader does not recognise */
        archive_read_support_format_zip_streamable(archive->reader);
    else
        archive_read_support_format_zip_seekable(archive->reader);
    archive_read_support_format_tar(archive->reader);
    if (is_gzipped(archive->file))
        return open_gzipped(source, archive, expected);
    if (archive_read_open_fd(archive->reader, fileno(archive->file), BLOCK) != ARCHIVE_OK)
        return lf_refuse_format(source, archive->file, expected);
    return true;
}

void lf_archive_close(lf_archive *archive) {
    archive_read_free(archive->reader);
    if (archive->gzip)
        gzclose(archive->gzip);
    free(archive->block);
    if (archive->file)
        fclose(archive->file);
    if (archive->utf8)
        freelocale(archive->utf8);
    *archive = (lf_archive){0};
}

/* libarchive takes a tar archive that is cut between two entries as whole. A whole one ends with
 * blocks of zeros. */
static bool ends_properly(const lf_archive *archive) {
    struct archive *reader = archive->reader;
    return (archive_format(reader) & ARCHIVE_FORMAT_BASE_MASK) != ARCHIVE_FORMAT_TAR ||
           archive_filter_bytes(reader, 0) > archive_read_header_position(reader);
}

bool lf_archive_next(lf_source source, lf_archive *archive) {
    locale_t before = uselocale(archive->utf8);
    int status = archive_read_next_header(archive->reader, &archive->entry);
    bool is_whole =
        (status == ARCHIVE_OK || status == ARCHIVE_WARN) && archive_entry_pathname(archive->entry);
    uselocale(before);
    archive->number++;
    if (!is_whole) {
        archive->entry = NULL;
        if (status != ARCHIVE_EOF || !ends_properly(archive))
            return refuse_damage(source, archive);
        return !archive->gzip || finish_gzip(source, archive);
    }
    int64_t size = archive_entry_size(archive->entry);
    if (size < 0 || size > archive->allowance - ENTRY_BYTES)
        return LF_REFUSE(source, FORMAT, "it expands to over the limit of " LF_EXPANSION_LIMITS);
    archive->allowance -= size + ENTRY_BYTES;
    return true;
}

bool lf_archive_read(lf_source source, lf_archive *archive, void *bytes, int64_t size) {
    assert(archive->entry);
    if (archive_read_data(archive->reader, bytes, (size_t)size) != size)
        return refuse_damage(source, archive);
    return true;
}

bool lf_archive_finish_entry(lf_source source, lf_archive *archive) {
    char extra;
    if (archive_read_data(archive->reader, &extra, 1) != 0)
        return refuse_damage(source, archive);
    return true;
}
