// A library with CUDA's runtime linked into it imports nothing of CUDA's. It opens the driver, takes one function from
// it by name, and asks that one for all the others. PyTorch must have made a context in the calling thread.

#include <dlfcn.h>
#include <stddef.h>

static int (*allocate)(void**, size_t);
static int (*release)(void*);

static void start(void) {
    enum { FIRST_RELEASE_WITH_64_BITS = 3020 };
    int (*look_up)(const char*, void*, int, unsigned long long, int*) =
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    look_up("cuMemAlloc", &allocate, FIRST_RELEASE_WITH_64_BITS, 0, NULL);
    look_up("cuMemFree", &release, FIRST_RELEASE_WITH_64_BITS, 0, NULL);
}

void* engine_allocate(size_t bytes) {
    if (!allocate) start();
    void* address = NULL;
    return allocate(&address, bytes) == 0 ? address : NULL;
}

int engine_free(void* address) { return release(address); }
