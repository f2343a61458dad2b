/* libFuzzer's entry points. */
#include "fuzz/fuzz.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static int input;
static char input_path[32];

void write_seed(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wbe");
    require(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

void drop_checksum(const char *path) {
    char start[128];
    FILE *file = fopen(path, "r+be");
    require(file && fread(start, 1, sizeof start, file) == sizeof start);
    char *entry = memmem(start, sizeof start, "\"loft.checksum\"", strlen("\"loft.checksum\""));
    require(entry);
    const char *comma = memchr(entry, ',', sizeof start - (size_t)(entry - start));
    require(comma);
    memset(entry, ' ', (size_t)(comma + 1 - entry));
    rewind(file);
    require(fwrite(start, 1, sizeof start, file) == sizeof start && fclose(file) == 0);
}

loft_params table_of_every_type(void) {
    loft_tensor x = loft_reshape(loft_arange(6), LOFT_DIMS(2, 3));
    loft_tensor tensors[] = {x, loft_cast(x, LOFT_F32), loft_cast(x, LOFT_BOOL),
                             loft_scalar(LOFT_F64, 1)};
    return loft_params_from((const char *[]){"a", "b", "c", "d"}, tensors, 4);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    require((input = memfd_create("input", MFD_CLOEXEC)) >= 0);
    snprintf(input_path, sizeof input_path, "/proc/self/fd/%d", input);
    loft_set_threads(1);
    loft_scope scope = loft_scope_open(NULL);
    write_seeds();
    require(loft_scope_close(scope) == LOFT_OK);
    loft_set_error_handler(NULL, NULL);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    require(ftruncate(input, 0) == 0 && pwrite(input, bytes, size, 0) == (ssize_t)size);
    loft_scope scope = loft_scope_open(NULL);
    read_input(input_path, bytes, size);
    loft_scope_close(scope);
    loft_status status = loft_clear_error();
    require(status != LOFT_ERROR_HANDLE && status != LOFT_ERROR_MEMORY && loft_live_bytes() == 0);
    return 0;
}
