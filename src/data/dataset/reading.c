#include "data/dataset/reading.h"

#include <assert.h>
#include <stdlib.h>

enum {
    LARGEST_FILE = 1 << 28
};

static uint8_t *room_for_file(lf_source source, int64_t size) {
    if (size <= LARGEST_FILE)
        return lf_data_allocate(source, (size_t)size, 1);
    LF_REFUSE(source, FORMAT, "it is over the limit of 256 MiB for an image, a list or a table");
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
        if (!lf_archive_open(source, archive, LF_PATHS_EXPECTED))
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
