/* Finding the examples and the labels among an .npz file's arrays. */
#include "data/dataset/names.h"
#include "data/labelled/labelled.h"

#include <stdlib.h>
#include <string.h>

enum {
    SPLITS = LOFT_SPLIT_TEST + 1
};

/* What an array's name means: "x", "train_images" and "y_test" have a role, and maybe a split. */
typedef struct meaning {
    int rank; /* of its word among the role's, from 1 for the best; 0 for no role */
    bool is_label;
    loft_split split;
} meaning;

static int rank_among(const char *const *words, const char *name, int length) {
    for (int i = 0; words[i]; i++)
        if (lf_is_word(name, (size_t)length, words[i]))
            return i + 1;
    return 0;
}

static meaning role_of(const char *name, int length, loft_split split, const char *label) {
    static const char *const xs[] = {"x",      "images", "features", "embeddings",
                                     "inputs", "data",   "arr_0",    NULL};
    static const char *const ys[] = {"y", "labels", "label", "targets", "target", "arr_1", NULL};
    int rank = rank_among(label ? (const char *[]){label, NULL} : ys, name, length);
    return (meaning){rank ? rank : rank_among(xs, name, length), rank > 0, split};
}

static meaning meaning_of(const char *name, int length, const char *label) {
    meaning m = role_of(name, length, LOFT_SPLIT_NONE, label);
    for (int at = 0; at < length && !m.rank; at++) {
        const char *rest = name + at + 1;
        int rest_length = length - at - 1;
        if (name[at] == '_' && lf_split_named(name, at))
            m = role_of(rest, rest_length, lf_split_named(name, at), label);
        else if (name[at] == '_' && lf_split_named(rest, rest_length))
            m = role_of(name, at, lf_split_named(rest, rest_length), label);
    }
    return m;
}

typedef struct finder {
    const char *label;
    lf_part parts[SPLITS];
    int ranks[SPLITS][2]; /* of each part's x and y */
    lf_names all, others;
} finder;

static bool is_wanted(const char *name, int length, void *user) {
    finder *f = user;
    meaning m = meaning_of(name, length, f->label);
    int best = f->ranks[m.split][m.is_label];
    lf_add_name(&f->all, "%.*s", length, name);
    if (m.rank && (!best || m.rank < best))
        return true;
    lf_add_name(&f->others, "%.*s", length, name);
    return false;
}

static bool take_array(lf_source source, const char *name, int length, lf_array *array,
                       void *user) {
    (void)source;
    finder *f = user;
    meaning m = meaning_of(name, length, f->label);
    lf_part *part = &f->parts[m.split];
    lf_array *place = m.is_label ? &part->y : &part->x;
    char *own_name = m.is_label ? part->y_name : part->x_name;
    if (place->data)
        lf_add_name(&f->others, "%s", own_name);
    free(place->data);
    *place = *array;
    array->data = NULL;
    snprintf(own_name, sizeof part->x_name, "%.*s", length, name);
    f->ranks[m.split][m.is_label] = m.rank;
    return true;
}

/* A split that lacks its labels is passed over, unless no labels are needed. */
static bool take_parts(lf_source source, finder *f, lf_parts *parts) {
    for (int split = 0; split < SPLITS; split++) {
        lf_part *found = &f->parts[split];
        if (!found->x.data || (!found->y.data && !source.options->unlabelled)) {
            if (found->x.data || found->y.data)
                lf_add_name(&f->others, "%s%s", found->x_name, found->y_name);
            continue;
        }
        lf_part *part = lf_add_part(source, parts);
        if (!part)
            return false;
        *part = *found;
        part->split = (loft_split)split;
        *found = (lf_part){0};
    }
    if (parts->count == 0)
        return LF_REFUSE(source, FORMAT, "it needs arrays named x and %.100s, and has: %s",
                         f->label ? f->label : "y", f->all.count ? f->all.text : "none");
    lf_note_names(source, "passed over arrays", &f->others);
    return true;
}

static bool read_npz(lf_source source, lf_parts *parts) {
    finder f = {source.options->label};
    bool fine = lf_visit_npz(source, is_wanted, take_array, &f) && take_parts(source, &f, parts);
    for (int split = 0; split < SPLITS; split++) {
        free(f.parts[split].x.data);
        free(f.parts[split].y.data);
    }
    return fine;
}

bool lf_read_numpy_parts(lf_source source, lf_parts *parts) {
    if (lf_has_extension(source.path, ".npz"))
        return read_npz(source, parts);
    if (!lf_has_extension(source.path, ".npy"))
        return true;
    if (!source.options->unlabelled)
        return LF_REFUSE(source, FORMAT,
                         "an .npy file has no labels: save both with numpy.savez(path, x=x, y=y)");
    lf_part *part = lf_add_part(source, parts);
    if (!part)
        return false;
    snprintf(part->x_name, sizeof part->x_name, "its array");
    return lf_read_npy_file(source, &part->x);
}
