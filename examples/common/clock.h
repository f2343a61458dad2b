#ifndef EXAMPLES_CLOCK_H
#define EXAMPLES_CLOCK_H

/* From a clock that never goes back. */
double seconds_now(void);

#endif
