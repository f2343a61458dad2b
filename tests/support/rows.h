/* Tests that run once for each row of a table. A row is a struct with a `name`, and a failure is
 * reported as "test[name]":
 *
 *     static const struct {
 *         const char *name;
 *         double x, root;
 *     } squares[] = {{"zero", 0, 0}, {"a fraction", 0.25, 0.5}};
 *
 *     ROW_TEST(roots_are_exact, squares) {
 *         ck_assert_double_eq(sqrt(row->x), row->root);
 *     }
 *     END_TEST
 *
 * and, in add_tests, ADD_ROWS(tests, roots_are_exact). Each row runs in a process of its own. */
#ifndef TESTS_ROWS_H
#define TESTS_ROWS_H

#include "support/suite.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Starts a test whose body has `row`, a pointer into `table`. */
#define ROW_TEST(test, table)                                                                      \
    static __typeof__(table) *const test##_rows = &(table);                                        \
    static void test##_body(__typeof__(&(table)[0]) row);                                          \
    START_TEST(test) {                                                                             \
        test##_body(&(table)[_i]);                                                                 \
    }                                                                                              \
    static void test##_body(__typeof__(&(table)[0]) row)

#define ADD_ROWS(tests, test) ADD_ROWS_WHERE(tests, test, row)

/* Adds only the rows for which `condition`, an expression of `row`, holds. */
#define ADD_ROWS_WHERE(tests, test, condition)                                                     \
    for (int index_ = 0; index_ < COUNT(*test##_rows); index_++) {                                 \
        __typeof__(&(*test##_rows)[0]) row = &(*test##_rows)[index_];                              \
        if (condition)                                                                             \
            add_row(tests, test, index_, row->name);                                               \
    }

/* Adds one run of `test`, with `_i` equal to `index`, as "test[name]". The name is copied. */
#ifdef __cplusplus
extern "C"
#endif
    void
    add_row(TCase *tests, const TTest *test, int index, const char *name);

#endif
