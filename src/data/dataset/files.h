/* Finding the images and lists in a folder tree or an archive, before any is decoded. */
#ifndef LF_FILES_H
#define LF_FILES_H

#include "data/io/archive.h"

typedef enum lf_file_kind {
    LF_IMAGE_FILE,
    LF_LIST_FILE,
    LF_POSSIBLE_LIST, /* by its name alone, it may be any table or text */
    LF_ARCHIVE_FILE   /* at the top of a folder */
} lf_file_kind;

typedef struct lf_file {
    lf_file_kind kind;
    char *name;  /* plain, and from the folder's own name on, as it would be in an archive of it */
    char *place; /* its path; or its archive's, a colon and its name */
    const char *archive; /* that archive's path, borrowed; or null */
    /* Links to one file share these: its number in the archive, and that of the archive's first
     * file in the listing, negated; or its inode and its device. */
    int64_t entry, volume;
} lf_file;

typedef struct lf_file_list {
    lf_file *files;
    int64_t count;
} lf_file_list;

/* What a listing leaves out. */
typedef struct lf_omissions {
    lf_names litter, links, archives, lists, pickles, others;
} lf_omissions;

/* Adds what is at the source's path, sorted by name. */
bool lf_list_files(lf_source source, lf_file_list *listing, lf_omissions *left_out);

void lf_note_omissions(lf_source source, const lf_omissions *left_out);

/* Takes over the file's name and place, and fails if either is null. */
bool lf_add_file(lf_source source, lf_file_list *listing, lf_file file);

/* The number of the file of this name among the sorted ones from `first` to `end`; or -1. */
int64_t lf_find_file(const lf_file_list *listing, int64_t first, int64_t end, const char *name);

void lf_file_list_free(const lf_file_list *listing);

#define LF_PATHS_EXPECTED "a folder, a CSV list or a whole zip or tar.gz archive"

#endif
