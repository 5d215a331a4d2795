/* A stand-in for libnvidia-ml.so.1: the calls that lastlap makes, with NVML's error codes.
 *
 * NVML_STAND_IN names a folder, which stand_in.py fills:
 *   driver    what nvmlInit returns
 *   N         GPU N: status, utilisation, watts, swing, limit, joules, since when, MIG instances
 *   N.pids    its processes, one a line: pid, and optionally megabytes, utilisation and kind
 *   N.I.pids  the same for its MIG instance I
 * The folder is held open from nvmlInit to nvmlShutdown, as the real library holds the devices.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4,
    NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9,
    HANGS = -1, MAX_GPUS = 16, MAX_INSTANCES = 7, MAX_PROCESSES = 64,
};

/* A negative figure is one that the GPU does not support. */
typedef struct { int index, instance, status, busy, instances;
                 double watts, swing, limit, joules, since; } Gpu;
typedef struct { unsigned pid; unsigned long long memory; unsigned gi, ci; } ProcessInfo;
typedef struct { unsigned pid; unsigned long long time; unsigned sm, memory, enc, dec; } Sample;
typedef struct { int pid, megabytes, busy; char kind; } Process;

static Gpu gpus[MAX_GPUS][1 + MAX_INSTANCES];
static int users, count, folder;

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static FILE *open_file(const char *format, int index, int instance) {
    char name[32];
    snprintf(name, sizeof name, format, index, instance);
    int descriptor = openat(folder, name, O_RDONLY);
    return descriptor < 0 ? NULL : fdopen(descriptor, "r");
}

static int load(Gpu *gpu, int index) {
    FILE *file = open_file("%d", index, 0);
    if (!file) return 0;
    *gpu = (Gpu){.index = index, .instance = -1};
    int fields = fscanf(file, "%d %d %lf %lf %lf %lf %lf %d", &gpu->status, &gpu->busy, &gpu->watts,
                        &gpu->swing, &gpu->limit, &gpu->joules, &gpu->since, &gpu->instances);
    fclose(file);
    return fields == 8;
}

static int check(Gpu *gpu, const void *result) {
    if (!users) return UNINITIALIZED;
    if (!gpu || !result) return INVALID_ARGUMENT;
    while (gpu->status == HANGS && load(gpu, gpu->index)) usleep(20000);
    return gpu->status;
}
#define CHECK(gpu, result) do { int status = check(gpu, result); if (status) return status; } while (0)

/* The living processes of one kind, or of all. */
static unsigned processes(Gpu *gpu, char kind, Process *found) {
    FILE *file = open_file(gpu->instance < 0 ? "%d.pids" : "%d.%d.pids", gpu->index, gpu->instance);
    unsigned total = 0;
    char line[80];
    while (file && total < MAX_PROCESSES && fgets(line, sizeof line, file)) {
        Process one = {0, 1024, gpu->busy, 'C'};
        sscanf(line, "%d %d %d %c", &one.pid, &one.megabytes, &one.busy, &one.kind);
        int alive = one.pid > 0 && (kill(one.pid, 0) == 0 || errno == EPERM);
        if (alive && (!kind || kind == one.kind)) found[total++] = one;
    }
    if (file) fclose(file);
    return total;
}

int nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    if (users) return users++, SUCCESS;
    const char *path = getenv("NVML_STAND_IN");
    if (!path || (folder = open(path, O_RDONLY | O_CLOEXEC)) < 0) return DRIVER_NOT_LOADED;
    int status = SUCCESS;
    FILE *file = open_file("driver", 0, 0);
    if (file && fscanf(file, "%d", &status) != 1) status = SUCCESS;
    if (file) fclose(file);
    if (status) return close(folder), status;
    for (count = 0; count < MAX_GPUS && load(gpus[count], count);) count++;
    return users++, SUCCESS;
}

int nvmlShutdown(void) {
    if (!users) return UNINITIALIZED;
    if (!--users) close(folder);
    return SUCCESS;
}

const char *nvmlErrorString(int status) { return status ? "Unknown Error" : "Success"; }

int nvmlDeviceGetCount_v2(unsigned *result) {
    if (!users) return UNINITIALIZED;
    return result ? (*result = count, SUCCESS) : INVALID_ARGUMENT;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **result) {
    CHECK(index < (unsigned)count ? gpus[index] : NULL, result);
    return *result = gpus[index], SUCCESS;
}

int nvmlDeviceGetName(Gpu *gpu, char *name, unsigned size) {
    CHECK(gpu, name);
    return (unsigned)snprintf(name, size, "NVIDIA Stand-in") < size ? SUCCESS : INSUFFICIENT_SIZE;
}

int nvmlDeviceGetMigMode(Gpu *gpu, unsigned *current, unsigned *pending) {
    CHECK(gpu, current);
    if (gpu->instances < 0) return NOT_SUPPORTED;
    return *current = *pending = gpu->instances > 0, SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(Gpu *gpu, unsigned *result) {
    CHECK(gpu, result);
    return *result = gpu->instances > 0 ? MAX_INSTANCES : 0, SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *gpu, unsigned index, Gpu **result) {
    CHECK(gpu, result);
    if (gpu->instances <= 0) return NOT_SUPPORTED;
    if (index >= MAX_INSTANCES) return INVALID_ARGUMENT;
    if (index >= (unsigned)gpu->instances) return NOT_FOUND;
    *result = gpu + 1 + index;
    **result = *gpu;
    (*result)->instance = index;
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Gpu *gpu, unsigned *rates) {
    CHECK(gpu, rates);
    if (gpu->instances > 0 || gpu->busy < 0) return NOT_SUPPORTED;
    rates[0] = gpu->busy;
    rates[1] = gpu->swing ? gpu->busy / 2 : 0;
    return SUCCESS;
}

int nvmlDeviceGetPowerUsage(Gpu *gpu, unsigned *milliwatts) {
    CHECK(gpu, milliwatts);
    if (gpu->watts < 0) return NOT_SUPPORTED;
    return *milliwatts = 1000 * (gpu->watts + gpu->swing * (2 * drand48() - 1)), SUCCESS;
}

int nvmlDeviceGetEnforcedPowerLimit(Gpu *gpu, unsigned *milliwatts) {
    CHECK(gpu, milliwatts);
    return gpu->limit < 0 ? NOT_SUPPORTED : (*milliwatts = 1000 * gpu->limit, SUCCESS);
}

int nvmlDeviceGetTotalEnergyConsumption(Gpu *gpu, unsigned long long *millijoules) {
    CHECK(gpu, millijoules);
    if (gpu->joules < 0 || gpu->watts < 0) return NOT_SUPPORTED;
    *millijoules = 1000 * (gpu->joules + gpu->watts * (now(CLOCK_MONOTONIC) - gpu->since));
    return SUCCESS;
}

static int list(Gpu *gpu, char kind, unsigned *size, ProcessInfo *infos) {
    CHECK(gpu, size);
    /* Only a privileged caller may ask a GPU in MIG mode about all its instances. */
    if (gpu->instances > 0 && gpu->instance < 0) return NO_PERMISSION;
    Process found[MAX_PROCESSES];
    unsigned room = *size;
    if ((*size = processes(gpu, kind, found)) > room) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *size; i++) {
        unsigned long long bytes = found[i].megabytes < 0 ? -1ULL : found[i].megabytes * 1048576ULL;
        infos[i] = (ProcessInfo){found[i].pid, bytes, gpu->instance, gpu->instance < 0 ? -1 : 0};
    }
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Gpu *gpu, unsigned *size, ProcessInfo *infos) {
    return list(gpu, 'C', size, infos);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Gpu *gpu, unsigned *size, ProcessInfo *infos) {
    return list(gpu, 'G', size, infos);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(Gpu *gpu, unsigned *size, ProcessInfo *infos) {
    return list(gpu, 'M', size, infos);
}

int nvmlDeviceGetProcessUtilization(Gpu *gpu, Sample *samples, unsigned *size,
                                    unsigned long long since) {
    (void)since;
    CHECK(gpu, size);
    if (gpu->instances > 0 || gpu->busy < 0) return NOT_SUPPORTED;
    if (!samples || *size < MAX_PROCESSES) return *size = MAX_PROCESSES, INSUFFICIENT_SIZE;
    Process found[MAX_PROCESSES];
    unsigned total = processes(gpu, 0, found);
    *size = 0;
    for (unsigned i = 0; i < total; i++)
        if (found[i].busy > 0)
            samples[(*size)++] = (Sample){found[i].pid, 1e6 * now(CLOCK_REALTIME), found[i].busy, 0, 0, 0};
    return *size ? SUCCESS : NOT_FOUND;
}
