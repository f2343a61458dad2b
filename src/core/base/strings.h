/* Strings in pooled memory. A new one is null with the error recorded. */
#ifndef LF_STRINGS_H
#define LF_STRINGS_H

char *lf_string_copy(const char *text);

/* `first`, `separator` and `second` as one new string. */
char *lf_string_concat(const char *first, const char *separator, const char *second);

/* Null is ignored. The string must have the length that it was made with. */
void lf_string_free(char *text);

#endif
