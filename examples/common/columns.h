/* Turning the columns of a table or an array into a model's inputs. Failures are recorded as loft's
 * errors.
 *
 * A list of columns is JSON, so that a model's file can hold it. A table's has its `place`, and its
 * heading as `name`. One of numbers has a `mean` and a `scale`, and with `gaps` a second input that
 * marks empty cells. One of texts has an input for each of its `values`. */
#ifndef EXAMPLES_COLUMNS_H
#define EXAMPLES_COLUMNS_H

#include "common/sets.h"

/* Prints a note for each column that it leaves out. Null on failure. */
json_t *fit_columns(const example_set *data);

int64_t count_inputs(const json_t *columns);

/* Writes [set's count, inputs] over zeros. Fails if the set lacks a column. */
void write_inputs(const json_t *columns, const example_set *set, float *out);

#endif
