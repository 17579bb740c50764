// A pretend H100, to be preloaded. Its memory is the host's and its kernels do nothing, but its
// streams keep time: whoever waits for one sleeps until the work charged to it would have ended.
//
// Only the functions whose results matter are here, with only the leading parameters that they
// read. `driver.py` adds all others of CUDA, cuBLAS, NCCL and NVML, which just return success.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include <driver_types.h>
#include <vector_types.h>

#define NAME "NVIDIA H100 80GB HBM3 (emulated)"
#define DEVICES 2
#define MEMORY (81559ULL << 20)
#define CONTEXT_MEMORY (500ULL << 20)
// Larger writes are of weights and caches. Left untouched, their pages take no memory.
#define LARGEST_COPY (8 << 20)
#define LARGEST_FILL (1 << 20)

#define GIVES(function, value) \
    int function(int *out) { *out = value; return 0; }
#define MAKES_HANDLE(function) \
    int function(void **out) { *out = calloc(1, 64); return 0; }

// Memory. It is counted, so that vLLM can size its cache, but it never runs out.

enum kind { ON_DEVICE, PINNED, RESERVED };
static struct allocation { char *start; size_t size; enum kind kind; } allocations[1 << 16];
static int allocation_count;
static size_t used;
static pthread_mutex_t allocating = PTHREAD_MUTEX_INITIALIZER;

static int allocate(void **out, size_t size, enum kind kind) {
    size = size ? size : 1;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *out = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (*out == MAP_FAILED) return cudaErrorMemoryAllocation;
    pthread_mutex_lock(&allocating);
    int slot = 0;
    while (slot < allocation_count && allocations[slot].start) slot++;
    allocations[slot] = (struct allocation){*out, size, kind};
    if (slot == allocation_count) allocation_count++;
    if (kind == ON_DEVICE) used += size;
    pthread_mutex_unlock(&allocating);
    return 0;
}

static struct allocation *holder(const char *pointer) {
    for (struct allocation *one = allocations; one < allocations + allocation_count; one++)
        if (one->start && one->start <= pointer && pointer < one->start + one->size) return one;
    return NULL;
}

static int release(void *pointer) {
    pthread_mutex_lock(&allocating);
    struct allocation *one = holder(pointer);
    if (one) {
        munmap(one->start, one->size);
        if (one->kind == ON_DEVICE) used -= one->size;
        one->start = NULL;
    }
    pthread_mutex_unlock(&allocating);
    return 0;
}

int cudaMalloc(void **out, size_t size) { return allocate(out, size, ON_DEVICE); }
int cudaHostAlloc(void **out, size_t size) { return allocate(out, size, PINNED); }
int cudaMallocHost(void **out, size_t size) { return allocate(out, size, PINNED); }
int cudaFree(void *pointer) { return release(pointer); }
int cudaFreeHost(void *pointer) { return release(pointer); }
int cudaHostGetDevicePointer(void **out, void *host) { *out = host; return 0; }

// Later releases reserve addresses for the cache, and commit to them what the warm-up has left.
// A commitment's handle is its size.
int cuMemGetAllocationGranularity(size_t *out) { *out = 2 << 20; return 0; }
int cuMemAddressReserve(void **out, size_t size) { return allocate(out, size, RESERVED); }
int cuMemAddressFree(void *pointer) { return release(pointer); }
int cuMemCreate(size_t *handle, size_t size) { used += *handle = size; return 0; }
int cuMemRelease(size_t handle) { used -= handle; return 0; }

int cudaMemGetInfo(size_t *free, size_t *total) {
    *free = used + CONTEXT_MEMORY < MEMORY ? MEMORY - CONTEXT_MEMORY - used : 0;
    *total = MEMORY;
    return 0;
}

int cudaMemcpy(void *to, void *from, size_t size) {
    if (size < LARGEST_COPY) memmove(to, from, size);
    return 0;
}

int cudaMemset(void *to, int value, size_t size) {
    if (size < LARGEST_FILL) memset(to, value, size);
    return 0;
}

int cudaMemcpyAsync(void *to, void *from, size_t size) { return cudaMemcpy(to, from, size); }
int cudaMemsetAsync(void *to, int value, size_t size) { return cudaMemset(to, value, size); }

static __thread int device;
static char context[64];

int cudaPointerGetAttributes(struct cudaPointerAttributes *out, void *pointer) {
    struct allocation *one = holder(pointer);
    out->type = !one ? cudaMemoryTypeUnregistered
        : one->kind == PINNED ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    out->device = device;
    out->devicePointer = one ? pointer : NULL;
    out->hostPointer = one && one->kind == PINNED ? pointer : NULL;
    return 0;
}

int cuPointerGetAttribute(void **out, int attribute, void *pointer) {
    enum { CONTEXT = 1, DEVICE_POINTER = 3, HOST_POINTER = 4 };
    if (attribute == DEVICE_POINTER || attribute == HOST_POINTER) {
        *out = pointer;
        return holder(pointer) ? 0 : cudaErrorInvalidValue;
    }
    if (attribute == CONTEXT) *out = context;
    else *(int *)out = 0;
    return 0;
}

// Time. A stream's or an event's handle points to one of these.

struct timeline {
    double free_at;  // when its work will have ended
    unsigned long long capture;  // the graph's capture that it has last been part of
};

static struct timeline default_stream;
static double device_free_at;
static unsigned long long captures, open_capture;

// The handles 0, 1 and 2 all mean the default stream.
static struct timeline *of(struct timeline *stream) {
    return (uintptr_t)stream > 2 ? stream : &default_stream;
}

static int is_capturing(struct timeline *one) { return open_capture && of(one)->capture == open_capture; }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int wait_until(double moment) {
    struct timespec time = {moment, (moment - (time_t)moment) * 1e9};
    while (moment > now() && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL) == EINTR) {}
    return 0;
}

// The puppet's entry: it keeps a stream busy for `seconds` after what is already on it.
void nullGpuCharge(struct timeline *stream, double seconds) {
    double *free_at = &of(stream)->free_at, start = now();
    *free_at = (*free_at > start ? *free_at : start) + seconds;
    if (*free_at > device_free_at) device_free_at = *free_at;
}

MAKES_HANDLE(cudaStreamCreate)
MAKES_HANDLE(cudaStreamCreateWithFlags)
MAKES_HANDLE(cudaStreamCreateWithPriority)
MAKES_HANDLE(cudaEventCreate)
MAKES_HANDLE(cudaEventCreateWithFlags)

int cudaEventDestroy(struct timeline *event) { free(event); return 0; }
int cudaEventRecord(struct timeline *event, struct timeline *stream) { *event = *of(stream); return 0; }
int cudaEventRecordWithFlags(struct timeline *event, struct timeline *stream) { return cudaEventRecord(event, stream); }
int cudaEventQuery(struct timeline *event) { return event->free_at > now() ? cudaErrorNotReady : 0; }
int cudaEventSynchronize(struct timeline *event) { return wait_until(event->free_at); }
int cudaStreamQuery(struct timeline *stream) { return cudaEventQuery(of(stream)); }
// Autotuners repeat a kernel until it has taken some milliseconds.
int cudaEventElapsedTime(float *milliseconds) { *milliseconds = 20; return 0; }

int cudaStreamWaitEvent(struct timeline *stream, struct timeline *event) {
    if (event->free_at > of(stream)->free_at) of(stream)->free_at = event->free_at;
    if (is_capturing(event)) of(stream)->capture = open_capture;
    return 0;
}

int cudaStreamSynchronize(struct timeline *stream) {
    return is_capturing(stream) ? cudaErrorStreamCaptureUnsupported : wait_until(of(stream)->free_at);
}

int cudaDeviceSynchronize(void) {
    return open_capture ? cudaErrorStreamCaptureUnsupported : wait_until(device_free_at);
}

int cudaDeviceGetStreamPriorityRange(int *least, int *most) { *least = 0; *most = -5; return 0; }
int cudaStreamGetPriority(void *stream, int *out) { *out = 0; return 0; }

// Graphs

MAKES_HANDLE(cudaGraphInstantiate)
MAKES_HANDLE(cudaGraphInstantiateWithFlags)
MAKES_HANDLE(cudaUserObjectCreate)

int cudaStreamBeginCapture(struct timeline *stream) { of(stream)->capture = open_capture = ++captures; return 0; }
int cudaStreamEndCapture(void *stream, void **graph) { open_capture = 0; return cudaGraphInstantiate(graph); }
int cudaStreamIsCapturing(struct timeline *stream, int *out) { *out = is_capturing(stream); return 0; }
int cudaGraphGetNodes(void *graph, void *nodes, size_t *count) { *count = 1; return 0; }

int cudaStreamGetCaptureInfo(struct timeline *stream, int *status, unsigned long long *id, void **graph,
                             void **dependencies, void **edges, size_t *count) {
    *status = is_capturing(stream);
    if (id) *id = open_capture;
    if (graph) *graph = context;
    if (dependencies) *dependencies = NULL;
    if (edges) *edges = NULL;
    if (count) *count = 0;
    return 0;
}

// The device

GIVES(cudaGetDeviceCount, DEVICES)
GIVES(cuDeviceGetCount, DEVICES)
GIVES(cudaGetDevice, device)
GIVES(cuCtxGetDevice, device)
GIVES(cudaDriverGetVersion, 13000)
GIVES(cudaRuntimeGetVersion, 13000)
GIVES(cuDriverGetVersion, 13000)

int cudaSetDevice(int index) { device = index; return 0; }
int cuDeviceGet(int *out, int index) { *out = index; return 0; }
int cuCtxGetCurrent(void **out) { *out = context; return 0; }
int cuDevicePrimaryCtxRetain(void **out) { *out = context; return 0; }
int cuCtxGetLimit(size_t *out) { *out = 1 << 20; return 0; }
const char *cudaGetErrorString(void) { return "refused by the null driver"; }
const char *cudaGetErrorName(void) { return cudaGetErrorString(); }

int cuDevicePrimaryCtxGetState(int index, int *flags, int *is_active) {
    *flags = 0;
    *is_active = used > 0 && index == device;
    return 0;
}

static int attribute(enum cudaDeviceAttr which) {
    switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return 9;
    case cudaDevAttrComputeCapabilityMinor: case cudaDevAttrIntegrated: return 0;
    case cudaDevAttrMultiProcessorCount: return 132;
    case cudaDevAttrWarpSize: case cudaDevAttrMaxBlocksPerMultiprocessor: return 32;
    case cudaDevAttrMaxThreadsPerBlock: case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: case cudaDevAttrReservedSharedMemoryPerBlock: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return INT32_MAX;
    case cudaDevAttrMaxGridDimY: case cudaDevAttrMaxGridDimZ: return 65535;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
    case cudaDevAttrMaxRegistersPerBlock: case cudaDevAttrMaxRegistersPerMultiprocessor: return 65536;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 49152;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 232448;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 233472;
    case cudaDevAttrL2CacheSize: return 50 << 20;
    case cudaDevAttrClockRate: return 1980000;
    case cudaDevAttrMemoryClockRate: return 2619000;
    case cudaDevAttrGlobalMemoryBusWidth: return 5120;
    default: return 1;  // most others ask whether a feature is there
    }
}

int cudaDeviceGetAttribute(int *out, int which) { *out = attribute(which); return 0; }
int cuDeviceGetAttribute(int *out, int which) { return cudaDeviceGetAttribute(out, which); }

int cudaGetDeviceProperties(struct cudaDeviceProp *out) {
    *out = (struct cudaDeviceProp){
        .name = NAME,
        .totalGlobalMem = MEMORY,
        .major = attribute(cudaDevAttrComputeCapabilityMajor),
        .multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount),
        .warpSize = attribute(cudaDevAttrWarpSize),
        .maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor),
        .maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock),
        .maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
        .regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock),
        .regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerMultiprocessor),
        .sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock),
        .sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
        .sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
        .l2CacheSize = attribute(cudaDevAttrL2CacheSize),
        .memoryBusWidth = attribute(cudaDevAttrGlobalMemoryBusWidth),
        .unifiedAddressing = 1,
        .canMapHostMemory = 1,
    };
    for (int axis = 0; axis < 3; axis++) {
        out->maxThreadsDim[axis] = attribute(cudaDevAttrMaxBlockDimX + axis);
        out->maxGridSize[axis] = attribute(cudaDevAttrMaxGridDimX + axis);
    }
    return 0;
}

// Kernels

MAKES_HANDLE(cuModuleLoad)
MAKES_HANDLE(cuModuleLoadData)
MAKES_HANDLE(cuModuleLoadDataEx)
MAKES_HANDLE(cuModuleGetFunction)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessor, 2)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 2)
GIVES(cudaOccupancyMaxActiveClusters, 2)
GIVES(cuOccupancyMaxActiveClusters, 2)

void *__cudaRegisterFatBinary(void) { return context; }
int __cudaGetKernel(void **out, void *function) { *out = function; return 0; }
int cuGetExportTable(void) { return cudaErrorNotSupported; }

int cudaFuncGetAttributes(struct cudaFuncAttributes *out) {
    // Libraries that were built with an older CUDA have a shorter structure.
    memset(out, 0, offsetof(struct cudaFuncAttributes, preferredShmemCarveout));
    out->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
    out->maxDynamicSharedSizeBytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    out->numRegs = 32;
    out->ptxVersion = out->binaryVersion = 90;
    return 0;
}

int cuFuncGetAttribute(int *out, int which) {
    enum { MAX_THREADS = 0, REGISTERS = 4 };
    *out = which == MAX_THREADS ? 1024 : which == REGISTERS ? 32 : 0;
    return 0;
}

static int find_function(const char *name, void **out, int *is_missing) {
    Dl_info self;
    dladdr(find_function, &self);
    *out = dlsym(dlopen(self.dli_fname, RTLD_NOW), name);
    if (is_missing) *is_missing = !*out;
    return 0;
}

int cudaGetDriverEntryPoint(const char *name, void **out, long flags, int *status) {
    return find_function(name, out, status);
}

int cudaGetDriverEntryPointByVersion(const char *name, void **out, int version, long flags, int *status) {
    return find_function(name, out, status);
}

int cuGetProcAddress_v2(const char *name, void **out, int version, long flags, int *status) {
    return find_function(name, out, status);
}

// cuBLAS and NCCL

MAKES_HANDLE(cublasCreate_v2)
MAKES_HANDLE(cublasLtCreate)
MAKES_HANDLE(cublasLtMatmulDescCreate)
MAKES_HANDLE(cublasLtMatrixLayoutCreate)
MAKES_HANDLE(cublasLtMatmulPreferenceCreate)
MAKES_HANDLE(ncclCommInitRank)
MAKES_HANDLE(ncclCommInitRankConfig)
GIVES(ncclGetVersion, 22809)

int ncclCommGetAsyncError(void *communicator, int *out) { *out = 0; return 0; }

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                   void *preference, int asked, void *results, int *found) {
    enum { RESULT_SIZE = 96 };
    memset(results, 0, RESULT_SIZE);
    *found = 1;
    return 0;
}

// NVML. A device's handle is its index, plus one.

GIVES(nvmlDeviceGetCount, DEVICES)
GIVES(nvmlDeviceGetCount_v2, DEVICES)

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *out) { *out = index + 1; return 0; }
int nvmlDeviceGetName(uintptr_t handle, char *out) { strcpy(out, NAME); return 0; }

int nvmlDeviceGetUUID(uintptr_t handle, char *out) {
    sprintf(out, "GPU-00000000-0000-0000-0000-%012d", (int)handle);
    return 0;
}

int nvmlDeviceGetCudaComputeCapability(uintptr_t handle, int *major, int *minor) {
    *major = attribute(cudaDevAttrComputeCapabilityMajor);
    *minor = attribute(cudaDevAttrComputeCapabilityMinor);
    return 0;
}

int nvmlDeviceGetMemoryInfo(uintptr_t handle, struct { size_t total, free, used; } *out) {
    out->used = used + CONTEXT_MEMORY;
    return cudaMemGetInfo(&out->free, &out->total);
}
