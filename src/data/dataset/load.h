/* The stages of loft_dataset_load that follow the listing of its files. */
#ifndef LF_LOAD_H
#define LF_LOAD_H

#include "data/dataset/dataset.h"
#include "data/dataset/files.h"

/* One folder, archive or file of a load. Its files are the listing's from `first` to `end`, and its
 * examples the data set's from `first_example` on. */
typedef struct lf_place {
    loft_dataset *dataset;
    lf_file_list *listing;
    int64_t first, end, first_example;
} lf_place;

/* Gives the images at the source's path their classes and splits, and notes what it passes over. */
bool lf_add_path(lf_source source, loft_dataset *dataset, lf_file_list *listing);

/* What reading a list has found, to be noted if the list is used. */
typedef struct lf_list_report {
    bool lacks_labels, has_splits;
    bool names_images; /* its first row has an image's name, whether or not there is one */
    lf_names titles, odd_splits;
} lf_list_report;

/* Adds an example for each row of the listing's file `list`. The images that it names on disk are
 * added to the listing. After a failure, some of its examples may have been added. */
bool lf_add_listed_examples(lf_source source, const lf_place *place, int64_t list,
                            lf_list_report *report);

/* Gives the sorted data set its shape, pixels and paths. */
bool lf_decode_examples(lf_source source, loft_dataset *dataset, const lf_file_list *listing);

/* Notes what the data set holds, and which of its labels may be slips. */
void lf_note_dataset(lf_source source, const loft_dataset *dataset, const lf_file_list *listing);

/* As loft_dataset_load, with the source's options. */
loft_dataset *lf_load_dataset(lf_source source, const char *const *paths, int count);

/* Copies and checks options of any release, and fills in their defaults. */
bool lf_read_image_options(lf_source source, loft_image_options *given,
                           const loft_image_options *options);

#endif
