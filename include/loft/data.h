/* Files and data sets. Link with libloft-data. An error names the file and what is wrong with it.
 * docs/data.md has the formats and their limits. */
#ifndef LOFT_DATA_H
#define LOFT_DATA_H

#include "loft/params.h"
#include "loft/random.h"

LOFT_BEGIN_API_

/* The tensors of a safetensors file, in the order of its header. Half floats become float32, and
 * integers int64. Fails for a file that has loft's checksum and does not match it. */
loft_params loft_safetensors_load(const char *path);

/* Copies the text under `key` in the file's metadata to `text`, or "" if there is none. Fails if
 * it does not fit in `size` bytes. It reads the header alone, and so finds damage only there. */
loft_status loft_safetensors_metadata(const char *path, const char *key, char *text, size_t size);

typedef struct loft_save_options {
    size_t size;
    const char *const *metadata; /* key, text, key, text, ..., null; UTF-8 */
} loft_save_options;

/* Replaces the file all at once, or leaves it as it was. The metadata gets a checksum, under the
 * reserved key "loft.checksum". It works while an error is pending, and returns LOFT_OK if it has
 * saved. */
loft_status loft_safetensors_save(const char *path, loft_params tensors,
                                  const loft_save_options *options);

/* A NumPy .npy file's array, and an .npz file's arrays under their names. Types are widened as
 * above. Arrays of objects, records, dates or complex numbers are refused. So are texts, but one
 * in an .npz file becomes its characters' codes: int64 [..., length], padded with zeros. */
loft_tensor loft_npy_load(const char *path);
loft_params loft_npz_load(const char *path);

typedef struct loft_npz_options {
    size_t size;
    bool compress; /* as numpy.savez_compressed does */
} loft_npz_options;

/* These replace the file as loft_safetensors_save does, also while an error is pending. */
loft_status loft_npy_save(const char *path, loft_tensor x);
loft_status loft_npz_save(const char *path, loft_params tensors, const loft_npz_options *options);

/* A pair of IDX files of bytes, gzipped or not, as MNIST's: float32 images [N,1,H,W] in [0, 1],
 * and int64 labels [N]. */
loft_status loft_idx_load(const char *images_path, const char *labels_path, loft_tensor *images,
                          loft_tensor *labels);

/* Images of one size, in classes, held as bytes. It never changes, so threads can share it. No
 * scope owns it, and it is not in the memory report: free it with loft_dataset_free. */
typedef struct loft_dataset loft_dataset;

/* `done` of `total` images are decoded. It is called on the thread that loads, with rising counts
 * from 0 up to the total. To stop the load, call loft_fail. */
typedef void loft_progress_fn(int64_t done, int64_t total, void *user);

typedef enum loft_note {
    LOFT_NOTE_SUMMARY,    /* what has been read, and how it is split */
    LOFT_NOTE_DOUBT,      /* what has been passed over, or may be a slip */
    LOFT_NOTE_BAD_EXAMPLE /* one that cannot be used, such as a damaged image, and why */
} loft_note;

/* A line of a load's report, which lasts only for the call. It is called on the thread that loads.
 */
typedef void loft_note_fn(loft_note kind, const char *text, void *user);

typedef struct loft_image_options {
    size_t size;
    int height, width; /* to resize to, with a Lanczos filter; default: the size that all have */
    int channels;      /* 1 for grey, or 3, the default */
    bool invert;       /* dark is 1 */
    loft_progress_fn *progress;
    void *user; /* for `progress` and `note` */
    loft_note_fn *note;
    const char *encoding; /* of lists, and of names that are not UTF-8, as iconv names it */
    bool skip_bad;        /* by default bad examples fail the load, once all are noted */
    bool exact_labels;    /* "Crow" and "crow" in a list are two classes, and not a slip */
    bool unlabelled;      /* a list needs no labels, and its images are then one class */
    const char *label;    /* the heading of a list's labels; default: "label" or the like */
    /* Without a size, and if above 0: all get the first image's size, or this square if that is
     * larger. */
    int largest_side;
} loft_image_options;

/* The PNG and JPEG images in some folders, zip or tar archives, CSV lists or single files, decoded
 * on loft_threads() threads. Each folder that has any is a class, the given one too; but where
 * there are lists, such as train.csv, they give the images and their classes. Classes and images
 * are sorted by name, so their numbers are the same however they are stored. All that is passed
 * over gets a note. Null on failure. The decoding is a task batch, so a task in lanes cannot call
 * this. */
loft_dataset *loft_dataset_load(const char *const *paths, int count,
                                const loft_image_options *options);

/* From your own bytes [N,C,H,W], and labels [N] from 0 up, each of which has an image. */
loft_dataset *loft_dataset_from_bytes(loft_dims shape, const uint8_t *pixels,
                                      const int64_t *labels);

/* Null is ignored. */
void loft_dataset_free(loft_dataset *dataset);

/* The number of classes, and the shape [C,H,W] of an image. */
int64_t loft_dataset_classes(const loft_dataset *dataset);
loft_dims loft_dataset_shape(const loft_dataset *dataset);

typedef enum loft_split {
    LOFT_SPLIT_NONE,
    LOFT_SPLIT_TRAIN,
    LOFT_SPLIT_VAL,
    LOFT_SPLIT_TEST
} loft_split;

/* These fail for a class or image that the data set lacks, and then return "", LOFT_SPLIT_NONE, 0
 * or LOFT_NONE. Names are UTF-8, and live as long as the data set. */

/* A class's folder from the given one on, such as "birds/train/wren". The label "wren" in
 * birds/train.csv has that name too. */
const char *loft_dataset_name(const loft_dataset *dataset, int64_t class_number);

/* Its label in its list; or else its name without the folders of its split, and without those that
 * all classes of that split are in: "wren". */
const char *loft_dataset_label(const loft_dataset *dataset, int64_t class_number);

/* The split that its rows name, or its list, or the nearest folder above its own. */
loft_split loft_dataset_split(const loft_dataset *dataset, int64_t class_number);

/* A class's number of images; the name of one in its folder or list, or "" if it came from bytes;
 * and all of them in that order, as float32 [count,C,H,W] in [0, 1]. */
int64_t loft_dataset_count(const loft_dataset *dataset, int64_t class_number);
const char *loft_dataset_file(const loft_dataset *dataset, int64_t class_number, int64_t image);
loft_tensor loft_dataset_images(const loft_dataset *dataset, int64_t class_number);

/* The path that an image was read from, in the disk's own bytes, which need not be UTF-8. In an
 * archive it is "ARCHIVE: NAME", and for an image that came from bytes "". */
const char *loft_dataset_path(const loft_dataset *dataset, int64_t class_number, int64_t image);

typedef struct loft_episode_options {
    size_t size;
    int ways, shots, queries; /* classes, and images of each; queries can be 0 */
    bool rotate;              /* turn each class by a random multiple of 90 degrees */
    const int64_t *classes;   /* to draw from, each listed once; default: all */
    int64_t class_count;
} loft_episode_options;

/* float32 images in [0, 1] and int64 labels in [0, ways), class after class. */
typedef struct loft_episode {
    loft_tensor support_x, support_y, query_x, query_y;
} loft_episode;

/* Draws an N-way K-shot task, which the key alone fixes. No image is drawn twice. Fails if any of
 * the classes has too few, with its name and the counts. */
loft_episode loft_sample_episode(const loft_dataset *dataset, loft_key key,
                                 const loft_episode_options *options);

LOFT_END_API_

#endif
