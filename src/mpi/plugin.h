/* What libloft asks of the MPI plug-in. */
#ifndef LF_MPI_PLUGIN_H
#define LF_MPI_PLUGIN_H

#include "loft/ranks.h"

enum {
    LF_MPI_VERSION = 2
};

typedef enum lf_reduction {
    LF_SUM_OF_RANKS,
    LF_MAX_OF_RANKS
} lf_reduction;

typedef struct lf_world {
    loft_ranks ranks;
    /* In place, on every rank, for any type but bool. */
    void (*reduce)(lf_reduction reduction, loft_dtype dtype, void *elements, int64_t count);
    void (*close)(void);
    bool (*has_ended)(void); /* the program can finalise MPI itself */
    bool allows_threads;     /* MPI's thread level is high enough */
} lf_world;

/* The plug-in's one export, loft_mpi_open. False if it is of another version. */
typedef bool lf_mpi_open(int version, lf_world *world);

#endif
