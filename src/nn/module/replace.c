/* A module does not know its parents. So a replacement starts at the top of a tree, and goes only
 * through modules that have no parent off its route. It then meets every module whose tree changes,
 * and none of those can be inside the new child, which would make a cycle. */
#include "nn/module/replace.h"

#include <string.h>

/* The first name of `*path`, which moves on to the rest, or to null after the last. */
static const lf_member *follow(const lf_module *module, const char **path) {
    size_t length = strcspn(*path, ".");
    int64_t place =
        LF_FIND_NAME(&module->places, module->members, ((lf_name){*path, length}), NULL);
    *path = (*path)[length] ? *path + length + 1 : NULL;
    return &module->members.items[place];
}

/* `module` lies `level` below the top, on the way to `path`. */
static bool check_ancestor(const lf_module *module, int level, const char *path,
                           const lf_module *child) {
    const char *kind = module->def.kind;
    if (!lf_may_change(module->origin, "a module"))
        return false;
    if (module == child)
        return LF_REFUSE(ARGUMENT, "a module cannot be its own child");
    if (level == 0 && module->parents > 0)
        return LF_REFUSE(ARGUMENT,
                         "the %s is another module's child: give the whole model, and the path "
                         "from there to \"%s\"",
                         kind, path);
    if (module->parents > 1)
        return LF_REFUSE(ARGUMENT,
                         "\"%s\" lies in a %s that stands in several places: replace all of that",
                         path, kind);
    if (module->pins > 0)
        return LF_REFUSE(SCOPE,
                         "the %s is running or being initialised: replace \"%s\" before that", kind,
                         path);
    return lf_check_depth(level + child->depth);
}

bool lf_check_replacement(const lf_module *model, const char *path, const lf_module *child) {
    const lf_member *old = lf_module_find(model, path);
    if (!old || !old->child)
        return LF_REFUSE(ARGUMENT, "the %s has no child \"%s\"", model->def.kind, path ? path : "");
    const lf_module *module = model;
    int level = 0;
    for (const char *rest = path; rest; level++) {
        if (!check_ancestor(module, level, path, child))
            return false;
        module = follow(module, &rest)->child;
    }
    return child->sealed || lf_check_inside(child->origin, "the parent of a module");
}

void lf_replace(lf_module *model, const char *path, lf_module *child) {
    const lf_member *next = follow(model, &path);
    if (path)
        lf_replace(next->child, path, child);
    /* An ancestor puts its own child again, which counts the edit and notes the new depth. */
    lf_module_put(model, (lf_member){next->name, .child = path ? next->child : child});
}

loft_status loft_module_replace(loft_module model, const char *path, loft_module child) {
    LF_ENTER();
    lf_module *top = lf_use_module(model), *added = lf_use_module(child);
    if (top && added && lf_check_replacement(top, path, added))
        lf_replace(top, path, added);
    return lf_status();
}
