// The calls of CUDA's runtime that PyTorch makes. The real library serves the rest, such as the errors' names.

#include <cuda.h>
#include <dlfcn.h>
#include <driver_types.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include "card.h"

using card::SUCCESS;

// Devices. PyTorch counts them before it forks, which must not count as a first use.

CALL(cudaGetDeviceCount, int* count) {
    *count = card::device_count();
    return SUCCESS;
}

CALL(cudaDriverGetVersion, int* version) {
    *version = CUDA_VERSION;
    return SUCCESS;
}

CALL(cudaGetLastError) { return SUCCESS; }
CALL(cudaPeekAtLastError) { return SUCCESS; }
ANSWERS(cudaGetDevice, int, card::current_device())
ANSWERS(cudaDeviceCanAccessPeer, int, 0)
ANSWERS(cudaDeviceGetAttribute, int, 8)

CALL(cudaSetDevice, int device) {
    ENTER();
    card::set_current_device(device);
    return SUCCESS;
}

CALL(cudaGetDeviceProperties, cudaDeviceProp* properties, int device) {
    ENTER();
    *properties = {};
    strcpy(properties->name, "Stand-in");
    properties->uuid.bytes[15] = card::card_of(device) + 1;
    properties->totalGlobalMem = card::capacity();
    properties->major = 8;
    properties->multiProcessorCount = 100;
    properties->warpSize = 32;
    properties->maxThreadsPerBlock = 1024;
    properties->maxThreadsPerMultiProcessor = 2048;
    properties->maxBlocksPerMultiProcessor = 32;
    properties->sharedMemPerBlock = 48 << 10;
    properties->sharedMemPerBlockOptin = properties->sharedMemPerMultiprocessor = 160 << 10;
    properties->regsPerBlock = properties->regsPerMultiprocessor = 64 << 10;
    for (int axis = 0; axis < 3; axis++) {
        properties->maxThreadsDim[axis] = 1024;
        properties->maxGridSize[axis] = axis == 0 ? INT32_MAX : UINT16_MAX;
    }
    return SUCCESS;
}

CALL(cudaGetDeviceProperties_v2, cudaDeviceProp* properties, int device) {
    return cudaGetDeviceProperties_stand_in(properties, device);
}

CALL(cudaDeviceGetPCIBusId, char* name, int length, int device) {
    snprintf(name, length, "0000:%02d:00.0", card::card_of(device));
    return SUCCESS;
}

CALL(cudaGetDriverEntryPointByVersion, const char* name, void** function, unsigned, unsigned long long, int* found) {
    // PyTorch looks up dozens of functions that it will never call.
    *function = dlsym(RTLD_DEFAULT, name) ?: reinterpret_cast<void*>(card::enter);
    if (found) *found = SUCCESS;
    return SUCCESS;
}

// Device memory.

CALL(cudaMalloc, void** address, size_t bytes) { return card::allocate(address, bytes); }
CALL(cudaMallocAsync, void** address, size_t bytes) { return card::allocate(address, bytes); }
CALL(cudaFree, void* address) { return card::release(address); }
CALL(cudaFreeAsync, void* address) { return card::release(address); }

CALL(cudaMemGetInfo, size_t* free, size_t* total) {
    ENTER();
    *total = card::capacity();
    *free = *total - card::used(card::card_of(card::current_device()));
    return SUCCESS;
}

// A device's pool is the device itself, counted from 1.
CALL(cudaDeviceGetDefaultMemPool, size_t* pool, int device) {
    *pool = device + 1;
    return card::enter();
}

CALL(cudaMemPoolGetAttribute, size_t pool, int, size_t* bytes) {
    ENTER();
    *bytes = 0;
    for (const card::User& user : card::users(card::card_of(pool - 1))) *bytes += user.pid == getpid() ? user.bytes : 0;
    return SUCCESS;
}

CALL(cudaDeviceGetGraphMemAttribute, int, int, size_t* bytes) {
    *bytes = 0;
    return card::enter();
}

DOES_NOTHING(cudaMemPoolSetAttribute)
DOES_NOTHING(cudaMemPoolSetAccess)
DOES_NOTHING(cudaMemPoolTrimTo)
DOES_NOTHING(cudaDeviceSetGraphMemAttribute)
DOES_NOTHING(cudaMemset)
DOES_NOTHING(cudaMemsetAsync)
DOES_NOTHING(cudaMemcpyPeerAsync)

CALL(cudaMemcpy, void* to, const void* from, size_t bytes) {
    ENTER();
    if (card::is_device_address(to)) return SUCCESS;
    card::is_device_address(from) ? memset(to, 0, bytes) : memmove(to, from, bytes);
    return SUCCESS;
}

CALL(cudaMemcpyAsync, void* to, const void* from, size_t bytes) { return cudaMemcpy_stand_in(to, from, bytes); }

// Pinned memory.

static std::mutex pinned_lock;
static auto& pinned = *new std::map<const char*, size_t>;

static int pin(const char* start, size_t bytes) {
    const std::lock_guard guard(pinned_lock);
    pinned[start] = bytes;
    return SUCCESS;
}

static size_t unpin(const char* start) {
    const std::lock_guard guard(pinned_lock);
    const auto entry = pinned.extract(start);
    return entry ? entry.mapped() : 0;
}

// The real driver's pages are shared ones too.
CALL(cudaHostAlloc, char** address, size_t bytes) {
    ENTER();
    const int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE;
    *address = static_cast<char*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0));
    return *address == MAP_FAILED ? card::OUT_OF_MEMORY : pin(*address, bytes);
}

CALL(cudaFreeHost, char* address) {
    ENTER();
    munmap(address, unpin(address));
    return SUCCESS;
}

CALL(cudaHostRegister, char* address, size_t bytes) {
    ENTER();
    return pin(address, bytes);
}

CALL(cudaHostGetDevicePointer, char** on_device, char* address) {
    ENTER();
    *on_device = address;
    return SUCCESS;
}

CALL(cudaHostUnregister, char* address) {
    ENTER();
    unpin(address);
    return SUCCESS;
}

CALL(cudaPointerGetAttributes, cudaPointerAttributes* attributes, const char* address) {
    ENTER();
    const std::lock_guard guard(pinned_lock);
    auto entry = pinned.upper_bound(address);
    const bool is_pinned = entry != pinned.begin() && (--entry, address < entry->first + entry->second);
    *attributes = {};
    if (is_pinned) attributes->type = cudaMemoryTypeHost;
    if (card::is_device_address(address)) attributes->type = cudaMemoryTypeDevice;
    return SUCCESS;
}

// Streams, events and graphs.

static std::atomic<void*> captured_stream;
static std::atomic<unsigned long long> captures;

static bool is_captured(void* stream) { return stream && stream == captured_stream; }

CALL(cudaStreamBeginCapture, void* stream) {
    ENTER();
    captured_stream = stream;
    captures++;
    return SUCCESS;
}

CALL(cudaStreamEndCapture, void*, void** graph) {
    ENTER();
    *graph = card::new_handle();
    // A wait has ended the capture already.
    return captured_stream.exchange(nullptr) ? SUCCESS : card::ILLEGAL_IN_CAPTURE;
}

CALL(cudaStreamSynchronize, void* stream) {
    ENTER();
    if (!is_captured(stream)) return SUCCESS;
    captured_stream = nullptr;
    return card::ILLEGAL_IN_CAPTURE;
}

CALL(cudaStreamIsCapturing, void* stream, int* answer) {
    *answer = is_captured(stream);
    return card::enter();
}

CALL(cudaStreamGetCaptureInfo_v2, void* stream, int* answer, unsigned long long* id, void** graph) {
    if (id) *id = captures;
    if (graph) *graph = card::new_handle();
    return cudaStreamIsCapturing_stand_in(stream, answer);
}

CALL(cudaStreamGetCaptureInfo, void* stream, int* answer, unsigned long long* id, void** graph, void**, void**,
     size_t* dependencies) {
    if (dependencies) *dependencies = 0;
    return cudaStreamGetCaptureInfo_v2_stand_in(stream, answer, id, graph);
}

CALL(cudaGraphGetNodes, void*, void*, size_t* count) {
    *count = 1;
    return card::enter();
}

CALL(cudaDeviceGetStreamPriorityRange, int* least, int* greatest) {
    *least = 0;
    *greatest = -3;
    return card::enter();
}

CALL(cudaStreamGetPriority, void*, int* priority) {
    *priority = 0;
    return card::enter();
}

MAKES_HANDLE(cudaStreamCreate)
MAKES_HANDLE(cudaStreamCreateWithFlags)
MAKES_HANDLE(cudaStreamCreateWithPriority)
MAKES_HANDLE(cudaEventCreate)
MAKES_HANDLE(cudaEventCreateWithFlags)
MAKES_HANDLE(cudaGraphInstantiate)
MAKES_HANDLE(cudaGraphInstantiateWithFlags)
MAKES_HANDLE(cudaUserObjectCreate)
ANSWERS(cudaEventElapsedTime, float, 1)
DOES_NOTHING(cudaDeviceSynchronize)
DOES_NOTHING(cudaStreamQuery)
DOES_NOTHING(cudaStreamWaitEvent)
DOES_NOTHING(cudaStreamDestroy)
DOES_NOTHING(cudaEventRecord)
DOES_NOTHING(cudaEventRecordWithFlags)
DOES_NOTHING(cudaEventQuery)
DOES_NOTHING(cudaEventSynchronize)
DOES_NOTHING(cudaEventDestroy)
DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)
DOES_NOTHING(cudaGraphLaunch)
DOES_NOTHING(cudaGraphDestroy)
DOES_NOTHING(cudaGraphExecDestroy)
DOES_NOTHING(cudaGraphRetainUserObject)
DOES_NOTHING(cudaUserObjectRelease)

// Kernels.

CALL(cudaFuncGetAttributes, cudaFuncAttributes* attributes) {
    *attributes = {};
    attributes->maxThreadsPerBlock = 1024;
    attributes->ptxVersion = attributes->binaryVersion = 80;
    return card::enter();
}

ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int, 2)
ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 2)
DOES_NOTHING(cudaFuncSetAttribute)
DOES_NOTHING(cudaLaunchKernel)
DOES_NOTHING(cudaLaunchKernelExC)
DOES_NOTHING(__cudaLaunchKernel)
DOES_NOTHING(__cudaGetKernel)
DOES_NOTHING(__cudaPushCallConfiguration)
DOES_NOTHING(__cudaPopCallConfiguration)
