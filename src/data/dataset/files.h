/* Finding the images and lists in a folder tree or an archive, before any is decoded. */
#ifndef LF_FILES_H
#define LF_FILES_H

#include "data/io/archive.h"

typedef enum lf_file_kind {
    LF_IMAGE_FILE,
    LF_LIST_FILE,
    LF_ARCHIVE_FILE /* at the top of a folder */
} lf_file_kind;

typedef struct lf_file {
    lf_file_kind kind;
    char *name;  /* plain, and from the folder's own name on, as it would be in an archive of it */
    char *place; /* its path; or its archive's, a colon and its name */
    const char *archive; /* that archive's path, borrowed; or null */
    int64_t entry;       /* its number there, which links to it share */
} lf_file;

typedef struct lf_file_list {
    lf_file *files;
    int64_t count;
} lf_file_list;

/* Adds what is at the source's path, passing over litter. An archive's files are sorted by name. */
bool lf_list_files(lf_source source, lf_file_list *listing);

/* Takes over the file's name and place, and fails if either is null. */
bool lf_add_file(lf_source source, lf_file_list *listing, lf_file file);

/* The number of the file of this name among those of one archive, from `first` on; or -1. */
int64_t lf_find_file(const lf_file_list *listing, int64_t first, const char *name);

void lf_file_list_free(const lf_file_list *listing);

/* Reads files in any order, but those of an archive fastest in the order of their entries. Start
 * it as zero, and close its archive at the end. */
typedef struct lf_cursor {
    const char *path;
    lf_archive archive;
} lf_cursor;

/* A file's bytes, for free(); or null. One that is in no archive does not touch the cursor. */
uint8_t *lf_read_file(lf_source source, lf_cursor *cursor, const lf_file *file, int64_t *size);

#endif
