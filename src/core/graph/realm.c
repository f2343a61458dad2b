#include "core/graph/realm.h"

uint64_t lf_new_realm_id(void) {
    static atomic_uint_fast64_t last = LF_NO_REALM;
    return atomic_fetch_add(&last, 1) + 1;
}

lf_realm *lf_start_own_realm(void) {
    static _Thread_local lf_realm own;
    if (own.id == LF_NO_REALM)
        own = (lf_realm){.id = lf_new_realm_id(), .lanes = 1};
    lf_thread.now.realm = &own;
    return &own;
}

const lf_realm *lf_find_realm(uint64_t id) {
    const lf_realm *realm = lf_realm_here();
    while (realm && realm->id != id)
        realm = realm->launcher;
    return realm;
}

bool lf_in_journal(void) {
    const lf_realm *realm = lf_realm_here();
    while (realm && !realm->journal)
        realm = realm->launcher;
    return realm;
}

bool lf_check_inside(lf_origin origin, const char *what) {
    if (!lf_is_outside(origin))
        return true;
    return LF_REFUSE(SCOPE, "a task cannot change %s from outside it", what);
}

bool lf_may_change(lf_origin origin, const char *what) {
    if (!lf_check_inside(origin, what))
        return false;
    if (lf_is_journaled(lf_realm_here(), origin))
        return LF_REFUSE(SCOPE, "%s cannot change %s from outside it", lf_journaled_code(), what);
    return true;
}
