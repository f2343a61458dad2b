#include "data/io/replace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A draft's name is the file's, then the process, a serial number and ".part". */
#define DRAFT_FORMAT "%s.%ld-%u.part"
#define DRAFT_SUFFIX_PATTERN ".[0-9]*-*[0-9].part"

typedef struct place {
    char path[PATH_MAX];
} place;

/* Where the file is, or would be. */
static place follow_links(const char *path) {
    place found;
    if (!realpath(path, found.path))
        snprintf(found.path, sizeof found.path, "%s", path);
    return found;
}

/* Makes the rename last. Some file systems cannot, and the file is saved all the same. */
static void sync_folder_of(place file) {
    int folder = open(dirname(file.path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

/* A process without a standard error would otherwise print its log into the draft. Another thread
 * may have done so already, so the draft is emptied. Returns -1, with errno set, on failure. */
static int move_past_standard_streams(int descriptor) {
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(descriptor);
    if (moved >= 0 && (ftruncate(moved, 0) != 0 || lseek(moved, 0, SEEK_SET) != 0)) {
        close(moved);
        return -1;
    }
    return moved;
}

/* Null, with errno set and no draft left, on failure. */
static FILE *open_draft(const char *path) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return NULL;
    if (descriptor <= STDERR_FILENO)
        descriptor = move_past_standard_streams(descriptor);
    FILE *draft = descriptor >= 0 ? fdopen(descriptor, "wb") : NULL;
    if (!draft) {
        int cause = errno;
        if (descriptor >= 0)
            close(descriptor);
        unlink(path);
        errno = cause;
    }
    return draft;
}

/* Returns null, or the cause of its failure. */
static const char *write_and_sync(FILE *draft, lf_draft_fn *write_draft, void *user) {
    if (!write_draft(draft, user))
        return "it cannot be written";
    if (fflush(draft) != 0 || ferror(draft))
        return strerror(errno);
    if (fsync(fileno(draft)) != 0)
        return strerror(errno);
    return NULL;
}

const char *lf_replace_file(const char *path, lf_draft_fn *write_draft, void *user) {
    static atomic_uint serial;
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return "it is not a file";

    place target = follow_links(path), draft;
    unsigned number = atomic_fetch_add(&serial, 1);
    int length =
        snprintf(draft.path, sizeof draft.path, DRAFT_FORMAT, target.path, (long)getpid(), number);
    if (length >= (int)sizeof draft.path)
        return strerror(ENAMETOOLONG);
    FILE *file = open_draft(draft.path);
    if (!file)
        return strerror(errno);
    if (exists)
        fchmod(fileno(file), old.st_mode & 0777);

    const char *fault = write_and_sync(file, write_draft, user);
    if (fclose(file) != 0 && !fault)
        fault = strerror(errno);
    if (!fault && rename(draft.path, target.path) != 0)
        fault = strerror(errno);
    if (fault)
        unlink(draft.path);
    else
        sync_folder_of(target);
    return fault;
}

void lf_remove_drafts(const char *path) {
    place for_name = follow_links(path), for_folder = for_name; /* these two calls can write */
    const char *name = basename(for_name.path);
    DIR *folder = opendir(dirname(for_folder.path));
    if (!folder)
        return;
    size_t length = strlen(name);
    for (const struct dirent *file = readdir(folder); file; file = readdir(folder))
        if (!strncmp(file->d_name, name, length) &&
            fnmatch(DRAFT_SUFFIX_PATTERN, file->d_name + length, 0) == 0)
            unlinkat(dirfd(folder), file->d_name, 0);
    closedir(folder);
}
