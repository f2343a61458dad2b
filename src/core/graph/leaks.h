#ifndef LF_LEAKS_H
#define LF_LEAKS_H

/* Writes the scopes that are still open, and the handles that are still kept, to standard error. */
void lf_list_leaks(void);

#endif
