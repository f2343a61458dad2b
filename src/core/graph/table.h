/* Tables of named tensors. One is built by adding entries, and never changes once the user has it.
 * These functions work while an error is pending. */
#ifndef LF_TABLE_H
#define LF_TABLE_H

#include "core/base/dict.h"
#include "core/base/list.h"
#include "core/base/names.h"
#include "core/base/pool.h"
#include "core/graph/handle.h"

typedef struct lf_entry {
    char *name;
    lf_ref ref;
} lf_entry;

typedef struct lf_table {
    lf_object object;
    int count;
    lf_entry *entries; /* list.items, but never null, so that entries + count is defined */
    LF_LIST(lf_entry) list;
    lf_dict places; /* by the hash of the name */
    bool kept;      /* its values count as kept */
    bool broken;    /* an entry could not be added */
} lf_table;

/* Null with the error recorded. The functions that take a table to build pass null on. */
lf_table *lf_table_new(void);

/* Copies the name and retains the ref. False with the error recorded. */
bool lf_table_add(lf_table *table, const char *name, lf_ref ref);

/* The same for a handle, which is released, so that a long loop does not pile them up. */
bool lf_table_take(lf_table *table, const char *name, loft_tensor x);

/* Takes over the table, and gives it a handle unless it is broken. */
loft_params lf_table_wrap(lf_table *table);

/* -1 if absent. */
int lf_table_find(const lf_table *table, const char *name);
int lf_table_find_name(const lf_table *table, lf_name name);

/* The same, but an absent name is an error that lists the names of `what`. */
int lf_table_require(const lf_table *table, const char *name, const char *what);

loft_dims lf_entry_shape(const lf_entry *entry);

/* For messages. */
lf_text lf_table_names(const lf_table *table);

static inline lf_table *lf_find_table(loft_params table) {
    return lf_find_object(table.id, &lf_table_type);
}

/* Another handle to a table, in the innermost scope; the null handle for null. */
static inline loft_params lf_table_share(lf_table *table) {
    return lf_table_wrap(lf_object_retain(table));
}

/* Null if an error is pending. */
static inline lf_table *lf_use_table(loft_params table) {
    return lf_status() ? NULL : lf_find_table(table);
}

/* Fails unless the tables have the same names and shapes; false for a null one. */
bool lf_check_alike(const lf_table *x, const lf_table *y);

#endif
