#include "core/base/cpus.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Reads the file's first two words as numbers. One that is missing, or is "max", reads as 0. */
static void read_numbers(const char *folder, const char *name, double numbers[2]) {
    char path[2 * PATH_MAX], line[64], *rest;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, sizeof line, file))
        line[0] = '\0';
    if (file)
        fclose(file);
    numbers[0] = (double)strtoll(line, &rest, 10);
    numbers[1] = (double)strtoll(rest, NULL, 10);
}

/* A quota is the CPU time allowed in each period. Version 2 has both in one file. */
static double quota_of(const char *folder, bool is_version_2) {
    double quota[2], period[2];
    read_numbers(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", quota);
    if (is_version_2)
        period[0] = quota[1];
    else
        read_numbers(folder, "cpu.cfs_period_us", period);
    return quota[0] > 0 && period[0] > 0 ? quota[0] / period[0] : INFINITY;
}

/* A container can have its own group mounted as the root, and then the path leads nowhere until it
 * is empty. */
static double tightest_quota(const char *mount, const char *group, bool is_version_2) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s", mount, is_version_2 ? "" : "/cpu");
    char *below_root = folder + strlen(folder);
    snprintf(below_root, sizeof folder - strlen(folder), "%s", group);
    double cpus = quota_of(folder, is_version_2);
    for (char *slash = strrchr(below_root, '/'); slash; slash = strrchr(below_root, '/')) {
        *slash = '\0';
        cpus = fmin(cpus, quota_of(folder, is_version_2));
    }
    return cpus;
}

static bool lists_cpu(char *controllers) {
    while (controllers)
        if (!strcmp(strsep(&controllers, ","), "cpu"))
            return true;
    return false;
}

/* Each line is "NUMBER:CONTROLLERS:GROUP", and that of version 2 names no controller. */
int lf_cpu_quota(const char *membership, const char *mount) {
    double cpus = INT_MAX;
    char line[PATH_MAX];
    FILE *file = fopen(membership, "re");
    while (file && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        bool is_version_2 = group && !*controllers;
        if (is_version_2 || (group && lists_cpu(controllers)))
            cpus = fmin(cpus, tightest_quota(mount, group, is_version_2));
    }
    if (file)
        fclose(file);
    return (int)ceil(cpus);
}

int lf_usable_cpus(void) {
    long count = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        count = CPU_COUNT(&allowed);
#endif
    int quota = lf_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    if (count > quota)
        return quota;
    return count < 1 ? 1 : (int)count;
}
