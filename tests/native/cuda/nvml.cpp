// The calls of NVML that leakline and PyTorch make.

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "card.h"

namespace {

enum Status : int { SUCCESS = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };

// A card's number, counted from 1, with this bit for its one instance in MIG mode.
using Handle = size_t;
constexpr Handle INSTANCE = 0x100;
// No pid is as high.
constexpr unsigned HOST_PIDS = 1 << 23;

struct Memory {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

struct Process {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
};

int card_of(Handle handle) { return handle % INSTANCE - 1; }
bool is_split() { return card::setting("STAND_IN_MIG", 0); }
bool is_hidden(Handle handle) { return is_split() && handle < INSTANCE; }

}  // namespace

CALL(nvmlInit) { return SUCCESS; }
CALL(nvmlInit_v2) { return SUCCESS; }
CALL(nvmlInitWithFlags) { return SUCCESS; }
CALL(nvmlShutdown) { return SUCCESS; }

CALL(nvmlDeviceGetCount_v2, unsigned* count) {
    *count = card::card_count();
    return SUCCESS;
}

CALL(nvmlDeviceGetHandleByIndex_v2, unsigned card, Handle* handle) {
    *handle = card + 1;
    return SUCCESS;
}

CALL(nvmlDeviceGetHandleByPciBusId_v2, const char* name, Handle* handle) {
    return nvmlDeviceGetHandleByIndex_v2_stand_in(atoi(strchr(name, ':') + 1), handle);
}

CALL(nvmlDeviceGetMaxMigDeviceCount, Handle, unsigned* count) {
    *count = is_split() ? 7 : 0;
    return SUCCESS;
}

CALL(nvmlDeviceGetMigDeviceHandleByIndex, Handle card, unsigned place, Handle* instance) {
    *instance = card | INSTANCE;
    return is_split() && place == 0 ? SUCCESS : NOT_FOUND;
}

CALL(nvmlDeviceGetName, Handle, char* name, unsigned length) {
    snprintf(name, length, "Stand-in");
    return SUCCESS;
}

CALL(nvmlDeviceGetUUID, Handle handle, char* uuid, unsigned length) {
    const char* kind = handle < INSTANCE ? "GPU" : "MIG";
    snprintf(uuid, length, "%s-00000000-0000-0000-0000-%012x", kind, is_hidden(handle) ? 0xff : card_of(handle) + 1);
    return SUCCESS;
}

CALL(nvmlDeviceGetMemoryInfo_v2, Handle handle, Memory* memory) {
    if (is_hidden(handle)) return NO_PERMISSION;
    memory->total = card::capacity();
    memory->reserved = 0;
    memory->used = card::used(card_of(handle));
    memory->free = memory->total - memory->used;
    return SUCCESS;
}

CALL(nvmlDeviceGetComputeRunningProcesses_v3, Handle handle, unsigned* count, Process* processes) {
    if (is_hidden(handle)) return NO_PERMISSION;
    const auto users = card::users(card_of(handle));
    const bool fits = users.size() <= *count;
    *count = users.size();
    if (!fits) return INSUFFICIENT_SIZE;
    const unsigned shift = card::setting("STAND_IN_CONTAINER", 0) * HOST_PIDS;
    for (const card::User& user : users) *processes++ = {user.pid + shift, user.bytes, ~0u, ~0u};
    return SUCCESS;
}

// PyTorch lists these in its out-of-memory message.
CALL(nvmlDeviceGetComputeRunningProcesses, Handle, unsigned* count) {
    *count = 0;
    return SUCCESS;
}

CALL(nvmlSystemGetCudaDriverVersion_v2, int* version) {
    *version = 13000;
    return SUCCESS;
}

CALL(nvmlDeviceGetGpuFabricInfoV) { return SUCCESS; }
CALL(nvmlDeviceGetNvLinkRemoteDeviceType) { return NOT_SUPPORTED; }
CALL(nvmlDeviceGetNvLinkRemotePciInfo_v2) { return NOT_SUPPORTED; }
