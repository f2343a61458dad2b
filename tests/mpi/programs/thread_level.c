/* Starts MPI itself, for one thread or, given any argument, funneled; and then opens loft's ranks.
 */
#include "loft/loft.h"

#include <mpi.h>

int main(int argc, char **argv) {
    int granted;
    MPI_Init_thread(&argc, &argv, argc > 1 ? MPI_THREAD_FUNNELED : MPI_THREAD_SINGLE, &granted);
    loft_ranks_open();
    loft_status status = loft_ranks_close();
    MPI_Finalize();
    return status != LOFT_OK;
}
