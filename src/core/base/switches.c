#include "core/base/switches.h"

#include "core/base/error.h"

#include <stdlib.h>
#include <string.h>

atomic_uint lf_switches;

bool lf_environment_switch(const char *name, bool by_default) {
    const char *value = getenv(name);
    if (value && !strcmp(value, "1"))
        return true;
    if (value && !strcmp(value, "0"))
        return false;
    return by_default;
}

static const char *const variables[] = {"LOFT_CHECK_NAN", "LOFT_PROFILE", "LOFT_NO_FUSION",
                                        "LOFT_LEAKS", "LOFT_NO_WINOGRAD"};

__attribute__((constructor)) static void read_switches(void) {
    for (unsigned which = 0; which < sizeof variables / sizeof *variables; which++)
        lf_switches |= (unsigned)lf_environment_switch(variables[which], false) << which;
}

loft_status loft_set_switch(loft_switch which, bool on) {
    if ((unsigned)which >= sizeof variables / sizeof *variables)
        return LF_FAIL(ARGUMENT, "%d is not a loft_switch", (int)which);
    if (on)
        lf_switches |= 1U << which;
    else
        lf_switches &= ~(1U << which);
    return LOFT_OK;
}
