#include "common/fashion.h"

#include "common/output.h"
#include "loft/data.h"

#include <inttypes.h>
#include <unistd.h>

static path find_file(const char *folder, const char *part, const char *kind) {
    char name[64];
    path found;
    for (int form = 0; form < 4; form++) {
        snprintf(name, sizeof name, "%s-%s%cidx%c-ubyte%s", part, kind, form / 2 ? '.' : '-',
                 kind[0] == 'i' ? '3' : '1', form % 2 ? ".gz" : "");
        found = path_in(folder, name);
        if (access(found.text, F_OK) == 0)
            return found;
    }
    loft_fail(LOFT_ERROR_IO, "Fashion-MNIST",
              "%s has no %s-%s file: install Debian's dataset-fashion-mnist, or give --data "
              "a folder with the four files from github.com/zalandoresearch/fashion-mnist. "
              "For data of your own, run loft-reweight with no --preset",
              folder, part, kind);
    return found;
}

labelled load_fashion(const char *folder, const char *part, int64_t fewest) {
    labelled all;
    folder = folder ? folder : FASHION_FOLDER;
    path images = find_file(folder, part, "images");
    loft_idx_load(images.text, find_file(folder, part, "labels").text, &all.pixels, &all.labels);
    if (loft_size(all.pixels, 2) != FASHION_SIDE || loft_size(all.pixels, 3) != FASHION_SIDE)
        loft_fail(LOFT_ERROR_FORMAT, "Fashion-MNIST", "%s: the images are not 28 x 28",
                  images.text);
    if (loft_numel(all.labels) < fewest)
        loft_fail(LOFT_ERROR_FORMAT, "Fashion-MNIST",
                  "%s has %" PRId64 " images, and the run needs %" PRId64, images.text,
                  loft_numel(all.labels), fewest);
    if (loft_item(loft_max(all.labels)) >= FASHION_CLASSES)
        loft_fail(LOFT_ERROR_FORMAT, "Fashion-MNIST", "%s: its labels are not 0 to 9", images.text);
    all.pixels = loft_flatten(all.pixels, 1);
    return all;
}
