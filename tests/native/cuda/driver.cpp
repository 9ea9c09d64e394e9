// The calls of CUDA's driver that PyTorch and `engine.c` make.

#include <dlfcn.h>

#include <string>

#include "card.h"

using card::SUCCESS;

CALL(cuGetProcAddress_v2, const char* name, void** function) {
    void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    *function = dlsym(driver, (std::string(name) + "_v2").c_str()) ?: dlsym(driver, name);
    return *function ? SUCCESS : card::NOT_FOUND;
}

CALL(cuGetErrorString, int, const char** text) {
    *text = "an error of the stand-in";
    return SUCCESS;
}

CALL(cuDeviceGet, int* device, int number) {
    *device = number;
    return card::enter();
}

CALL(cuDevicePrimaryCtxGetState, int device, unsigned* flags, int* is_active) {
    *flags = 0;
    *is_active = card::has_context(device);
    return card::enter();
}

ANSWERS(cuCtxGetDevice, int, card::current_device())
ANSWERS(cuCtxGetCurrent, size_t, 8)
ANSWERS(cuDeviceGetAttribute, int, 0)

CALL(cuMemAlloc_v2, void** address, size_t bytes) { return card::allocate(address, bytes); }
CALL(cuMemFree_v2, void* address) { return card::release(address); }

CALL(cuMemGetInfo_v2, size_t* free, size_t* total) {
    ENTER();
    *total = card::capacity();
    *free = *total - card::used(card::card_of(card::current_device()));
    return SUCCESS;
}

// Code takes device memory that no allocator hands out.
CALL(cuModuleLoad, void** module) {
    constexpr size_t MODULE_BYTES = 8 << 20;
    return card::allocate(module, MODULE_BYTES);
}

// Expandable segments.

struct AllocationProperties {
    int kind, handle_kinds, location_kind, device;
};

CALL(cuMemCreate, void** handle, size_t bytes, const AllocationProperties* properties) {
    ENTER();
    *handle = card::new_handle();
    return card::take(*handle, properties->device, bytes);
}

CALL(cuMemRelease, void* handle) { return card::release(handle); }

CALL(cuMemAddressReserve, void** address, size_t bytes) {
    *address = card::reserve_addresses(bytes);
    return card::enter();
}

ANSWERS(cuMemGetAllocationGranularity, size_t, 2 << 20)
DOES_NOTHING(cuMemAddressFree)
DOES_NOTHING(cuMemMap)
DOES_NOTHING(cuMemUnmap)
DOES_NOTHING(cuMemSetAccess)

// Kernels that are compiled at run time. PyTorch's library for them does not load unless all of these exist.

MAKES_HANDLE(cuModuleLoadData)
MAKES_HANDLE(cuModuleGetFunction)
DOES_NOTHING(cuCtxSetCurrent)
DOES_NOTHING(cuDevicePrimaryCtxRetain)
DOES_NOTHING(cuFuncGetAttribute)
DOES_NOTHING(cuFuncSetAttribute)
DOES_NOTHING(cuFuncSetCacheConfig)
DOES_NOTHING(cuLaunchCooperativeKernel)
DOES_NOTHING(cuLaunchKernel)
DOES_NOTHING(cuLaunchKernelEx)
DOES_NOTHING(cuLinkAddData_v2)
DOES_NOTHING(cuLinkComplete)
DOES_NOTHING(cuLinkCreate_v2)
DOES_NOTHING(cuModuleLoadDataEx)
DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuOccupancyMaxActiveBlocksPerMultiprocessor)
DOES_NOTHING(cuPointerGetAttribute)
DOES_NOTHING(cuTensorMapEncodeTiled)
