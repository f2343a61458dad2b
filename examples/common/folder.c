#include "common/folder.h"

#include "common/output.h"
#include "data/io/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define LOCK_FILE "lock"
#define NOTE_FILE "diverged.txt"

bool has_file(const char *folder, const char *name) {
    return access(path_in(folder, name).text, F_OK) == 0;
}

static void refuse_busy(const char *folder) {
    loft_fail(LOFT_ERROR_IO, "--out", "%s is in use by a run that is still going", folder);
}

/* NFS shows other machines a lock only on a regular file that is open for writing. The file is
 * never removed: two runs could then hold locks on two files of that name. */
static int lock_file_in(const char *folder) {
    path file = path_in(folder, LOCK_FILE);
    int descriptor = open(file.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) {
        loft_fail(LOFT_ERROR_IO, "cannot write", "%s: %s", file.text, strerror(errno));
        return -1;
    }
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        return descriptor;
    if (errno == EWOULDBLOCK)
        refuse_busy(folder);
    else
        fprintf(stderr, "%s cannot be locked (%s): start no other run in %s\n", file.text,
                strerror(errno), folder);
    return descriptor;
}

/* This is the only lock that a program of release 0.1 takes or heeds. */
static int lock_itself(const char *folder) {
    int descriptor = open(folder, O_RDONLY | O_CLOEXEC);
    if (descriptor >= 0 && flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        refuse_busy(folder);
    return descriptor;
}

claim claim_folder(const char *folder, bool resumes) {
    claim held = NO_CLAIM;
    prepare_folder(folder);
    if (loft_error_status())
        return held;
    held.file = lock_file_in(folder);
    held.folder = lock_itself(folder);
    if (has_file(folder, CHECKPOINT_FILE) && !resumes)
        loft_fail(LOFT_ERROR_IO, "--out",
                  "%s holds a run: continue it with --resume, or choose another folder", folder);
    if (!has_file(folder, CHECKPOINT_FILE) && !loft_error_status())
        drop_spare(folder); /* it is of another run */
    if (!has_file(folder, CHECKPOINT_FILE) && has_file(folder, MODEL_FILE))
        loft_fail(LOFT_ERROR_IO, "--out",
                  "%s holds a model, and no checkpoint to resume from: choose another folder",
                  folder);
    return held;
}

void release_folder(claim held) {
    if (held.folder >= 0)
        close(held.folder);
    if (held.file >= 0)
        close(held.file);
}

void keep_spare(const char *folder) {
    path checkpoint = path_in(folder, CHECKPOINT_FILE), spare = path_in(folder, SPARE_FILE);
    int failed = linkat(AT_FDCWD, checkpoint.text, AT_FDCWD, spare.text, AT_SYMLINK_FOLLOW);
    (void)failed; /* the run is sound without a spare */
}

void drop_spare(const char *folder) {
    unlink(path_in(folder, SPARE_FILE).text);
}

void fall_back_to_spare(const char *folder) {
    rename(path_in(folder, SPARE_FILE).text, path_in(folder, CHECKPOINT_FILE).text);
    drop_spare(folder); /* rename leaves both names if they are of one file */
}

static bool write_error(FILE *draft, void *user) {
    const loft_error *error = user;
    return fprintf(draft, "%s: %s\n", error->function, error->message) >= 0;
}

/* No second error can be recorded, so a failure is printed. */
void note_divergence(const char *folder, const loft_error *error) {
    path file = path_in(folder, NOTE_FILE);
    const char *fault = lf_replace_file(file.text, write_error, (void *)error);
    if (fault)
        fprintf(stderr, "cannot write: %s: %s\n", file.text, fault);
}

bool has_diverged(const char *folder) {
    return has_file(folder, NOTE_FILE);
}

void forget_divergence(const char *folder) {
    unlink(path_in(folder, NOTE_FILE).text);
}
