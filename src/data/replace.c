#include "data/replace.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Makes the rename last. Some file systems cannot, and the file is saved all the same. */
static void sync_folder_of(char *path) {
    int folder = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

bool lf_replace_file(lf_source source, lf_contents_fn *write_contents, void *user) {
    static atomic_uint serial;
    struct stat old;
    if (!source.path)
        return LF_REFUSE(source, ARGUMENT, "the path is null");
    bool exists = stat(source.path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return LF_REFUSE(source, IO, "it is not a file");
    char *resolved = realpath(source.path, NULL);
    const char *path = resolved ? resolved : source.path;
    char *draft = lf_data_text(source, "%s.%ld-%u.part", path, (long)getpid(), serial++);
    FILE *file = draft ? fopen(draft, "wbe") : NULL;
    bool saved = file || lf_refuse_errno(source);
    if (file) {
        if (exists)
            fchmod(fileno(file), old.st_mode & 0777);
        saved = write_contents(source, file, user) &&
                ((fflush(file) == 0 && fsync(fileno(file)) == 0) || lf_refuse_errno(source));
        saved = (fclose(file) == 0 || lf_refuse_errno(source)) && saved;
        saved = saved && (rename(draft, path) == 0 || lf_refuse_errno(source));
        if (saved)
            sync_folder_of(draft);
        else
            unlink(draft);
    }
    free(resolved);
    free(draft);
    return saved;
}
