/* The stages of loft_dataset_load that follow the listing of its files. */
#ifndef LF_LOAD_H
#define LF_LOAD_H

#include "data/dataset/dataset.h"
#include "data/dataset/files.h"

/* Adds an example for each row of the listing's file `list`. If that is in an archive, the files
 * from `first` on are that archive's. If not, the images that it names are added to the listing. */
bool lf_add_listed_examples(lf_source source, loft_dataset *dataset, lf_file_list *listing,
                            int64_t first, int64_t list);

/* Gives the sorted data set its shape and pixels. */
bool lf_decode_examples(lf_source source, loft_dataset *dataset, const lf_file_list *listing,
                        const loft_image_options *options);

#endif
