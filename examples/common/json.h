/* The programs' JSON, which Jansson writes. */
#ifndef EXAMPLES_JSON_H
#define EXAMPLES_JSON_H

#include <jansson.h>
#include <stdio.h>

/* A number to so many decimal places, or significant digits. Null if it is not finite. */
json_t *with_decimals(double number, int decimals);
json_t *with_digits(double number, int digits);

/* A write_fn for a json_t, on one line. Null, which Jansson gives for what it could not make, is
 * recorded as loft's error. */
void write_json(FILE *file, const void *contents);

#endif
