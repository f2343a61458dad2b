#include "fuzz/fuzz.h"

void write_seeds(void) {
    static const char narrow[] =
        "\x69\0\0\0\0\0\0\0"
        "{\"h\":{\"dtype\":\"F16\",\"shape\":[2],\"data_offsets\":[0,4]},"
        "\"u\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[4,5]}}1234";
    write_seed("corpus/narrow", narrow, sizeof narrow);
    loft_safetensors_load("corpus/narrow");
    loft_safetensors_save(
        "corpus/wide", table_of_every_type(),
        LOFT_OPTIONS(loft_save_options, .metadata = (const char *[]){"key", "text", NULL}));
    drop_checksum("corpus/wide");
    loft_safetensors_load("corpus/wide");
    loft_safetensors_save("corpus/with-checksum", table_of_every_type(), NULL);
}

void read_input(const char *path, const uint8_t *bytes, size_t size) {
    (void)bytes, (void)size;
    char text[8];
    require(!loft_safetensors_load(path).id == (loft_error_status() != LOFT_OK));
    loft_safetensors_metadata(path, "key", text, sizeof text);
}
