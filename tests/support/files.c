#include "support/files.h"

#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

static char folder[] = "/tmp/loft-test-XXXXXX";
static pid_t owner; /* not a child that the test forks */

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void) {
    if (getpid() == owner)
        nftw(folder, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

void enter_scratch_folder(void) {
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    owner = getpid();
    atexit(remove_folder);
}

void write_bytes(const char *path, const void *bytes, size_t size) {
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        char parent[PATH_MAX];
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, 0700);
    }
    FILE *file = fopen(path, "wbe");
    ck_assert_msg(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0,
                  "cannot write %s", path);
}

const unsigned char *read_bytes(const char *path, size_t *size) {
    static unsigned char bytes[1 << 23];
    FILE *file = fopen(path, "rbe");
    ck_assert_msg(file, "cannot read %s", path);
    *size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    return bytes;
}

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}
