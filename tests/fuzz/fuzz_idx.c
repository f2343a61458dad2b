#include "fuzz/fuzz.h"

static const uint8_t images[] = {0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 0, 51, 102, 255},
                     labels[] = {0, 0, 8, 1, 0, 0, 0, 2, 7, 9};

void write_seeds(void) {
    static const uint8_t gzipped_labels[] = {31, 139, 8,   0,   0,   0,   0,  0,  2,  3,
                                             99, 96,  224, 96,  100, 96,  96, 96, 98, 231,
                                             4,  0,   122, 130, 1,   163, 10, 0,  0,  0};
    write_seed("corpus/images", images, sizeof images);
    write_seed("corpus/labels", labels, sizeof labels);
    write_seed("corpus/gzipped", gzipped_labels, sizeof gzipped_labels);
    loft_idx_load("corpus/images", "corpus/gzipped", &(loft_tensor){0}, &(loft_tensor){0});
}

void read_input(const char *path, const uint8_t *bytes, size_t size) {
    (void)bytes, (void)size;
    loft_tensor x, y;
    if (loft_idx_load(path, "corpus/labels", &x, &y) != LOFT_OK) {
        require(!x.id && !y.id);
        loft_clear_error();
        loft_idx_load("corpus/images", path, &x, &y);
    }
    require(loft_error_status() || loft_size(x, 0) == loft_size(y, 0));
}
