/* Looking inside. */
#ifndef LOFT_DEBUG_H
#define LOFT_DEBUG_H

#include "loft/base.h"

#include <stdio.h>

LOFT_BEGIN_API_

/* Each is off unless the environment variable beside it is 1. */
typedef enum loft_switch {
    LOFT_SWITCH_CHECK_NAN,  /* LOFT_CHECK_NAN: the first op that makes a NaN fails, by name */
    LOFT_SWITCH_PROFILE,    /* LOFT_PROFILE: time each op, and print the table at exit */
    LOFT_SWITCH_NO_FUSION,  /* LOFT_NO_FUSION: fused ops run as the ops that they are made of */
    LOFT_SWITCH_LEAKS,      /* LOFT_LEAKS: list open scopes and kept handles at exit */
    LOFT_SWITCH_NO_WINOGRAD /* LOFT_NO_WINOGRAD: the CPU's convolutions are all direct */
} loft_switch;

/* For the whole process. */
loft_status loft_set_switch(loft_switch which, bool on);

/* Writes calls, time, GFLOP/s and bytes for each op since the last call, longest first. */
loft_status loft_profile_print(FILE *stream);

/* Writes the graph behind x in Graphviz's DOT language, with shapes and saved bytes. */
loft_status loft_graph_print(loft_tensor x, FILE *stream);

LOFT_END_API_

#endif
