/* What the names of files and folders mean. */
#ifndef LF_NAMES_H
#define LF_NAMES_H

#include "data/io/paths.h"
#include "data/io/text.h"

/* A path without any "./", "../" or "/" in front; and that as lf_composed gives it. */
const char *lf_without_leading_dots(const char *path);
char *lf_plain_name(lf_source source, const char *path, lf_text_origin origin);

/* Of any common format, so that those which loft cannot decode are refused and not passed over. */
bool lf_is_image_name(const char *path);

/* Whether any part of the path is one that systems and editors leave behind. */
bool lf_is_litter(const char *path);

bool lf_is_archive_name(const char *path);

/* The length of a file's own name without its extension, or without ".tar.gz" and the like. */
int lf_stem_length(const char *name);

/* The split that `length` bytes name, as "train", "meta-val" and "test_set" do; or none. */
loft_split lf_split_named(const char *name, int length);

/* The same, but "base" and "novel" count too. A folder needs the other of them to mean a split. */
bool lf_may_name_split(const char *name, int length);

/* The split that the last of the parts in `length` bytes of a path names, if any does. Unless `end`
 * is null, it gets the length of the path up to that part's end, or 0. */
loft_split lf_split_in(const char *path, int length, int *end);

/* The length of a path up to the end of the last of its first `length` bytes' parts that is this
 * word; or 0. */
int lf_end_of_part(const char *path, int length, const char *word);

/* Whether a file is surely a list of images, being train.csv, val.csv or test.csv; and whether it
 * may be one. */
bool lf_is_list_name(const char *path);
bool lf_may_be_list_name(const char *path);

#endif
