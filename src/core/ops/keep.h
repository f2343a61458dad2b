/* What is kept inside a module's forward or hook has lost a graph that its caller goes on to use. A
 * loss on it would silently train nothing. So until the caller's scope closes, the kept handle has
 * a stand-in: the same value under a node that refuses to pass a gradient on. */
#ifndef LF_KEEP_H
#define LF_KEEP_H

#include "core/graph/scope.h"

/* The scope that owns the stand-ins of what is kept now; null if that gets none. */
lf_scope *lf_stand_in_scope(void);

/* A new handle to the stand-in for `source`, which is the bare value if that has no graph. */
loft_tensor lf_stand_in_for(lf_ref source);

/* Moves a handle to `scope`, and has every use of the kept one go to it while it lasts. If an error
 * is pending, it releases the kept handle and returns 0; else it returns that. */
uint64_t lf_set_stand_in(uint64_t kept, uint64_t stand_in, lf_scope *scope);

#endif
