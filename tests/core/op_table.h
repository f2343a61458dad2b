/* The table of op_functions.h, with the name that tests/api has for a row's type. A ROW_TEST cannot
 * include it, since that has a variable of the same name. */
#ifndef TESTS_OP_TABLE_H
#define TESTS_OP_TABLE_H

#include "core/op_functions.h"

typedef op_row row;

#endif
