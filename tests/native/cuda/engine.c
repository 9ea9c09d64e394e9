// A library with CUDA's runtime linked into it imports nothing of CUDA's. It opens the driver, takes one function from
// it by name, and asks that one for all the others. PyTorch must have made a context in the calling thread.

#include <dlfcn.h>
#include <stddef.h>

static void* driver_function(const char* name, int version) {
    int (*look_up)(const char*, void**, int, unsigned long long, int*) =
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    void* function = NULL;
    look_up(name, &function, version, 0, NULL);
    return function;
}

void* engine_allocate(size_t bytes) {
    int (*allocate)(void**, size_t) = driver_function("cuMemAlloc", 3020);
    void* address = NULL;
    return allocate(&address, bytes) == 0 ? address : NULL;
}

int engine_free(void* address) {
    int (*release)(void*) = driver_function("cuMemFree", 3020);
    return release(address) != 0;
}
