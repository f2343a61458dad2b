#include "core/base/plugin.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void *lf_plugin_load(const char *file, int flags) {
    char program[PATH_MAX] = "", path[PATH_MAX + 64] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) > 0)
        snprintf(path, sizeof path, "%.*s/../lib/%s", (int)(strrchr(program, '/') - program),
                 program, file);
    return dlopen(access(path, F_OK) == 0 ? path : file, flags);
}
