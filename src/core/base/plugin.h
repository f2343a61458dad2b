/* Finding loft's plug-ins. */
#ifndef LF_PLUGIN_H
#define LF_PLUGIN_H

/* dlopen for a file in the lib folder beside the program's, or else on the loader's path. */
void *lf_plugin_load(const char *file, int flags);

#endif
