#include "core/device/device.h"

#include "core/base/counters.h"
#include "core/base/error.h"
#include "core/base/locks.h"
#include "core/base/plugin.h"
#include "core/base/pool.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static lf_backend *backends[LF_MAX_DEVICES] = {&lf_cpu_backend};
static atomic_int device_count = 1, default_device;

lf_backend *lf_backend_of(int device) {
    return backends[device];
}

int lf_device_count(void) {
    return device_count;
}

bool lf_check_device(loft_device device) {
    if (device.id >= 0 && device.id < device_count)
        return true;
    return LF_REFUSE(ARGUMENT, "%d is not the id of an open device", device.id);
}

int lf_device_here(void) {
    return lf_thread.now.has_device ? lf_thread.now.device : default_device;
}

void lf_fail_for_memory(int device, int64_t bytes) {
    int largest = 0;
    int64_t most = 0;
    for (int owner = 0; lf_owner_name(owner); owner++) {
        int64_t held = lf_counter_read(LF_COUNTER_OWNERS + owner).bytes;
        if (held > most) {
            most = held;
            largest = owner;
        }
    }
    char wanted[48] = "a kernel's workspace", limit[64] = "";
    if (bytes >= 0)
        snprintf(wanted, sizeof wanted, "%" PRId64 " bytes", bytes);
    if (lf_peek(&lf_memory_limit))
        snprintf(limit, sizeof limit, " under a limit of %" PRId64, lf_peek(&lf_memory_limit));
    LF_FAIL(MEMORY,
            "no memory on %s for %s: %" PRId64
            " bytes are live%s, and the largest scope is \"%s\" with %" PRId64,
            backends[device]->name, wanted, lf_counter_read(LF_COUNTER_LIVE).bytes, limit,
            lf_owner_name(largest), most);
}

bool lf_refuse_devices(int first, int second) {
    return LF_REFUSE(DEVICE, "the tensors are on two devices, %s and %s: move one with loft_to",
                     backends[first]->name, backends[second]->name);
}

bool lf_check_backend(const lf_backend *backend, loft_status status) {
    if (status == LOFT_ERROR_MEMORY)
        lf_fail_for_memory(backend->device, -1);
    else if (status != LOFT_OK)
        lf_fail(status, __func__, "%s: %s", backend->name, backend->explain());
    return status == LOFT_OK;
}

static bool count_workspace(int device, int64_t bytes, int sign) {
    if (sign > 0 && !lf_within_limit(bytes))
        return false;
    lf_count_block(device, bytes, sign);
    return true;
}

/* The plug-in brings in cuBLAS, which is slow to load, so the driver is looked for first. The
 * plug-in is never unloaded. */
static void *load_plugin(void) {
    const char *named = secure_getenv("LOFT_CUDA_PLUGIN");
    if (named && *named)
        return dlopen(named, RTLD_NOW);
    if (!dlopen("libcuda.so.1", RTLD_LAZY)) {
        LF_FAIL(DEVICE, "no NVIDIA driver is installed: libcuda.so.1 is missing");
        return NULL;
    }
    return lf_plugin_load("libloft-cuda.so", RTLD_NOW);
}

static int find_open(const char *name) {
    for (int device = 1; device < device_count; device++)
        if (!strcmp(backends[device]->name, name))
            return device;
    return 0;
}

/* The device's number, or 0 with the error recorded. The lock is held. */
static int open_cuda(int ordinal) {
    static const lf_host host = {LF_PLUGIN_VERSION, count_workspace, lf_is_pooling};
    char name[sizeof backends[0]->name];
    snprintf(name, sizeof name, "cuda:%d", ordinal);
    if (find_open(name))
        return find_open(name);
    void *plugin = load_plugin();
    void *symbol = plugin ? dlsym(plugin, "loft_cuda_open") : NULL;
    if (!symbol) {
        LF_FAIL(DEVICE,
                "the CUDA plug-in, which is built if the toolkit is found, cannot be loaded: %s",
                dlerror());
        return 0;
    }
    if (device_count == LF_MAX_DEVICES) {
        LF_FAIL(DEVICE, "at most %d devices can be open", LF_MAX_DEVICES);
        return 0;
    }
    lf_plugin_open *open_device;
    memcpy(&open_device, &symbol, sizeof symbol);
    const char *why = NULL;
    lf_backend *backend = open_device(&host, ordinal, device_count, &why);
    if (!backend) {
        LF_FAIL(DEVICE, "%s: %s", name, why);
        return 0;
    }
    backends[device_count] = backend;
    return device_count++;
}

/* The N of "cuda:N", 0 for "cuda", or -1 for any other name. */
static int cuda_ordinal(const char *name) {
    static const char prefix[] = "cuda:";
    enum {
        MOST_DIGITS = 4
    };
    if (!strcmp(name, "cuda"))
        return 0;
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return -1;
    const char *number = name + strlen(prefix);
    size_t digits = strspn(number, "0123456789");
    if (digits < 1 || digits > MOST_DIGITS || number[digits])
        return -1;
    return (int)strtol(number, NULL, 10);
}

loft_device loft_device_open(const char *name) {
    LF_ENTER();
    if (lf_status() || (name && !strcmp(name, "cpu")))
        return LOFT_CPU_DEVICE;
    int ordinal = name ? cuda_ordinal(name) : -1;
    if (ordinal < 0) {
        LF_FAIL(ARGUMENT, "the device \"%s\" is not cpu, cuda or cuda:N", name ? name : "");
        return LOFT_CPU_DEVICE;
    }
    lf_lock(LF_LOCK_DEVICES);
    loft_device device = {open_cuda(ordinal)};
    lf_unlock(LF_LOCK_DEVICES);
    return device;
}

const char *loft_device_name(loft_device device) {
    LF_ENTER();
    return lf_check_device(device) ? backends[device.id]->name : "";
}

loft_status loft_set_default_device(loft_device device) {
    LF_ENTER();
    if (!lf_status() && lf_check_device(device))
        default_device = device.id;
    return lf_status();
}

loft_status loft_synchronize(loft_device device) {
    LF_ENTER();
    if (lf_check_device(device) && device.id > 0)
        lf_check_backend(backends[device.id],
                         backends[device.id]->synchronize(backends[device.id]));
    return lf_status();
}

loft_device_counts loft_device_counts_of(loft_device device) {
    LF_ENTER();
    if (!lf_check_device(device) || device.id == 0)
        return (loft_device_counts){0};
    lf_usage usage = backends[device.id]->usage(backends[device.id]);
    return (loft_device_counts){usage.launches, usage.synchronizations, usage.allocations};
}
