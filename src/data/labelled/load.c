/* Telling which reader a path is for. */
#include "data/dataset/load.h"

#include "data/dataset/names.h"
#include "data/dataset/reading.h"
#include "data/labelled/labelled.h"

#include <stdlib.h>

static bool read_images(lf_source source, lf_labelled *set) {
    const loft_dataset *images = set->images = lf_load_dataset(source, &source.path, 1);
    if (!images)
        return false;
    int64_t count = images->count;
    const char **labels = lf_allocate_in(source, set, count, sizeof *labels);
    const char **paths = lf_allocate_in(source, set, count, sizeof *paths);
    loft_split *splits = lf_allocate_in(source, set, count, sizeof *splits);
    int64_t *rows = lf_allocate_in(source, set, count, sizeof *rows);
    if (!labels || !paths || !splits || !rows)
        return false;
    for (int64_t i = 0; i < count; i++) {
        labels[i] = lf_label_of(&images->examples[i]);
        paths[i] = images->examples[i].path;
        splits[i] = images->examples[i].split;
        rows[i] = i;
    }
    set->view = (loft_labelled){
        count, loft_dataset_shape(images), images->pixels, NULL, labels, splits, paths, rows};
    return true;
}

/* Whether a CSV file's first row names an image that is there. Its report says more. */
static bool lists_images(lf_source source, lf_list_report *report) {
    loft_image_options quiet = *source.options;
    quiet.note = NULL;
    source.options = &quiet;
    source.held = &(loft_error){0};
    loft_dataset *found = lf_data_allocate(source, 1, sizeof *found);
    lf_file_list listing = {0};
    if (found && lf_list_files(source, &listing, &(lf_omissions){0}) && listing.count == 1 &&
        listing.files[0].kind == LF_LIST_FILE)
        lf_add_listed_examples(source, &(lf_place){found, &listing, 0, 1}, 0, report);
    bool is_list = found && found->count > 0;
    loft_dataset_free(found);
    lf_file_list_free(&listing);
    return is_list;
}

/* A table can name the images that its features came from. With few other columns, it is rather a
 * list whose images are missing, which is then the error. */
static bool read_csv(lf_source source, lf_labelled *set) {
    const int fewest_columns = 4;
    lf_list_report report = {0};
    if (lists_images(source, &report))
        return read_images(source, set);
    int64_t size;
    uint8_t *bytes = lf_read_file(source, NULL, &(lf_file){.place = (char *)source.path}, &size);
    bool fine = bytes && lf_read_table(source, (const char *)bytes, (size_t)size, set);
    free(bytes);
    if (fine && report.names_images && set->view.shape.at[0] < fewest_columns)
        return read_images(source, set);
    return fine;
}

static bool read_any(lf_source source, lf_labelled *set) {
    if (lf_has_extension(source.path, ".csv.tsv.txt.tab.psv.dat.data.xlsx.xls.ods"))
        return read_csv(source, set);
    lf_parts parts = {0};
    bool fine = lf_read_numpy_parts(source, &parts) && lf_read_benchmark_parts(source, &parts) &&
                (parts.count > 0 ? lf_join_parts(source, &parts, set) : read_images(source, set));
    lf_parts_free(&parts);
    return fine;
}

loft_labelled *loft_labelled_load(const char *path, const loft_image_options *options) {
    loft_image_options given;
    lf_source source = {__func__, path, .options = &given};
    if (!path)
        LF_REFUSE(source, ARGUMENT, "the path is null");
    if (!path || loft_error_status() || !lf_read_image_options(source, &given, options))
        return NULL;
    lf_labelled *set = lf_data_allocate(source, 1, sizeof *set);
    if (!set)
        return NULL;
    if (read_any(source, set) && !loft_error_status())
        return &set->view;
    loft_labelled_free(&set->view);
    return NULL;
}
