/* libloft-mpi.so: all of loft's calls to MPI. A failure in one ends the job, as is MPI's default.
 */
#include "mpi/plugin.h"
#include "core/backend/dtype.h"

#include <mpi.h>
#include <sched.h>

static MPI_Comm everyone; /* loft's own, so that its messages never meet the program's */
static int was_initialised;

static MPI_Datatype mpi_type_of(loft_dtype dtype) {
    switch (dtype) {
    case LOFT_F32:
        return MPI_FLOAT;
    case LOFT_F64:
        return MPI_DOUBLE;
    case LOFT_I64:
        return MPI_INT64_T;
    case LOFT_BOOL:
        break;
    }
    LF_UNREACHABLE();
}

static void reduce(lf_reduction reduction, loft_dtype dtype, void *elements, int64_t count) {
    enum {
        PIECE = 1 << 26 /* MPI counts with an int */
    };
    MPI_Datatype type = mpi_type_of(dtype);
    for (int64_t first = 0; first < count; first += PIECE)
        MPI_Allreduce(MPI_IN_PLACE, (char *)elements + first * lf_dtype_size(dtype),
                      count - first < PIECE ? (int)(count - first) : PIECE, type,
                      reduction == LF_SUM_OF_RANKS ? MPI_SUM : MPI_MAX, everyone);
}

static bool has_ended(void) {
    int is_finalised;
    MPI_Finalized(&is_finalised);
    return is_finalised;
}

static void close_world(void) {
    MPI_Comm_free(&everyone);
    if (!was_initialised)
        MPI_Finalize();
}

/* Each CPU is divided among the ranks whose affinity allows it. */
static int share_of_cpus(MPI_Comm machine) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        CPU_ZERO(&allowed);
    int users[CPU_SETSIZE];
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        users[cpu] = CPU_ISSET(cpu, &allowed) != 0;
    MPI_Allreduce(MPI_IN_PLACE, users, CPU_SETSIZE, MPI_INT, MPI_SUM, machine);
    double share = 1e-6; /* so that rounding loses none */
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        share += CPU_ISSET(cpu, &allowed) ? 1.0 / users[cpu] : 0;
    return share < 1 ? 1 : (int)share;
}

/* loft has threads of its own, which never call MPI. */
static bool allows_threads(void) {
    int level, is_main;
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    return level >= MPI_THREAD_SERIALIZED || (level == MPI_THREAD_FUNNELED && is_main);
}

LOFT_BEGIN_API_
lf_mpi_open loft_mpi_open;
LOFT_END_API_

bool loft_mpi_open(int version, lf_world *world) {
    if (version != LF_MPI_VERSION)
        return false;
    int granted;
    MPI_Initialized(&was_initialised);
    if (!was_initialised)
        MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &granted);
    MPI_Comm_dup(MPI_COMM_WORLD, &everyone);
    MPI_Comm_set_errhandler(everyone, MPI_ERRORS_ARE_FATAL);
    MPI_Comm machine;
    MPI_Comm_split_type(everyone, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    *world = (lf_world){
        {.cpus = share_of_cpus(machine)}, reduce, close_world, has_ended, allows_threads()};
    MPI_Comm_rank(everyone, &world->ranks.rank);
    MPI_Comm_size(everyone, &world->ranks.count);
    MPI_Comm_rank(machine, &world->ranks.local_rank);
    MPI_Comm_free(&machine);
    return true;
}
