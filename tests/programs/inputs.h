/* Small data sets for the programs, written into the working directory. */
#ifndef TESTS_INPUTS_H
#define TESTS_INPUTS_H

/* set/0 to set/23, with two images in each. */
void write_classes(void);

/* The "train" or "t10k" files of data/, with sneakers and ankle boots that are easy to tell apart.
 */
void write_idx(const char *part, int count);

#endif
