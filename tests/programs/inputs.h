/* Small data sets for the programs, written into the working directory. */
#ifndef TESTS_INPUTS_H
#define TESTS_INPUTS_H

#include <stdbool.h>

/* set/0 to set/23, with two images in each. */
void write_classes(void);

/* The "train" or "t10k" files of data/, with sneakers and ankle boots that are easy to tell apart.
 */
void write_idx(const char *part, int count);

/* The class is whether u and v have one sign, which no line can tell. With `spoils`, every fifth
 * label is wrong. */
void write_table(const char *path, int first, int count, bool spoils);

/* `count` of each class: a is bright above, and b below. The image 0.png of each is in the other's
 * folder. */
void write_images(const char *folder, int first, int count);

#endif
