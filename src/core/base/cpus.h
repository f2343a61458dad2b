/* How many CPUs the process can keep busy. */
#ifndef LF_CPUS_H
#define LF_CPUS_H

/* The fewer of those that its affinity allows and those that its cgroups pay for; at least 1. */
int lf_usable_cpus(void);

/* The tightest CPU quota, rounded up, of the cgroups that the file `membership` lists and of their
 * ancestors; INT_MAX if there is none. `mount` is the folder where cgroups are mounted. */
int lf_cpu_quota(const char *membership, const char *mount);

#endif
