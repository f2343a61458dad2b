/* What a thread gives back when it ends. */
#ifndef LF_THREAD_EXIT_H
#define LF_THREAD_EXIT_H

/* Has `cleanup` called when this thread ends, after those that were asked for later. */
void lf_at_thread_exit(void (*cleanup)(void));

#endif
