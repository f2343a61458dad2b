/* Running a module's hooks around its forward function. */
#ifndef LF_HOOKS_H
#define LF_HOOKS_H

#include "nn/module/forward.h"

/* Opens the frame of a forward function or of a module's hook. */
#define LF_MODULE_CALLBACK(frame)                                                                  \
    LF_CALLBACK(frame);                                                                            \
    (frame).runs_module = true

/* Calls `run` between the hooks of the call's module. */
loft_tensor lf_call_hooked(loft_call *call, loft_tensor (*run)(loft_call *call));

#endif
