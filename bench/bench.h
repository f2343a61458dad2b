/* loft-bench: the workloads of peer_bench.py, written with the public API as a user would. */
#ifndef BENCH_H
#define BENCH_H

#include "loft/loft.h"

typedef enum net {
    SINE,
    MLP,
    STRIDED4,
    POOLED3,
    POOLED4,
    RESNET8,
    SIREN,
    CONVNET,
    GPT2
} net;

typedef struct workload {
    const char *name;
    net net;
    loft_dims example;
    int64_t outputs, support, query, steps;
    double lr;
    int64_t tasks;
    double gflop; /* by direct convolution, at the fewest passes known */
} workload;

enum {
    WORKLOADS = 9
};
extern const workload workloads[WORKLOADS];

enum {
    LANGUAGE_LAYERS = 4,
    LANGUAGE_CONTEXT = 256
};

enum {
    XS,
    YS,
    XQ,
    YQ,
    INPUTS
};

typedef struct job {
    const workload *workload;
    int64_t tasks, steps, lanes, states;
    int64_t layers, context; /* of a language model */
    bool recomputes;         /* its blocks */
    loft_module model, weigher;
    loft_optim optim;
    loft_tensor lr, inputs[INPUTS];
    loft_device device;
    loft_replay replay; /* if the job has been recorded */
} job;

/* Makes the models and random data, in the innermost scope. */
void prepare_job(job *j, loft_dtype dtype);

loft_params job_data(const job *j);

/* Makes run_job one launch of a CUDA graph. */
void record_job(job *j);

/* One exact meta-gradient. */
loft_params run_job(const job *j);

/* Their parts for the workload `language`. */
void prepare_language(job *j, loft_dtype dtype);
loft_params run_language(const job *j);

/* GFLOP/s of one core in a loop of nothing but float32 multiply-adds. */
double measure_peak(void);

#endif
