#include "common/launch.h"

#include "common/flags.h"
#include "loft/error.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void silence(FILE *stream) {
    if (!freopen("/dev/null", "w", stream))
        loft_fail(LOFT_ERROR_IO, "cannot write", "/dev/null: %s", strerror(errno));
}

loft_ranks join_ranks(void) {
    loft_ranks ranks = loft_ranks_open();
    if (ranks.rank > 0) {
        silence(stdout);
        silence(stderr);
    }
    return ranks;
}

void refuse_ranks(void) {
    loft_ranks ranks = join_ranks();
    if (loft_error_status())
        exit(EXIT_FAILURE);
    if (ranks.count > 1)
        refuse_usage("it cannot share its work among %d ranks: start one, or set LOFT_MPI=0 for "
                     "runs that are independent",
                     ranks.count);
}
