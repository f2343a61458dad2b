#include "fuzz/fuzz.h"

void write_seeds(void) {
    static const char other[] = "\x93NUMPY\2\0\x38\0\0\0"
                                "{'descr': '>f2', 'fortran_order': True, 'shape': (2, 1)}123";
    write_seed("corpus/other", other, sizeof other);
    loft_npy_load("corpus/other");
    loft_npy_save("corpus/npy", loft_arange(3));
    loft_npz_save("corpus/stored", table_of_every_type(), NULL);
    loft_npz_save("corpus/deflated", table_of_every_type(),
                  LOFT_OPTIONS(loft_npz_options, .compress = true));
}

void read_input(const char *path, const uint8_t *bytes, size_t size) {
    uint64_t loaded = size > 0 && *bytes == 'P' ? loft_npz_load(path).id : loft_npy_load(path).id;
    require(!loaded == (loft_error_status() != LOFT_OK));
}
