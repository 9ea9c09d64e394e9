// What the stand-ins for the runtime, the driver and NVML have in common.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <vector>

namespace card {

// The runtime and the driver use the same numbers.
enum Status : int { SUCCESS = 0, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NOT_FOUND = 500, ILLEGAL_IN_CAPTURE = 900 };

struct User {
    pid_t pid;
    size_t bytes;
};

size_t setting(const char* variable, size_t otherwise);

// A card is counted as NVML counts them, and a device as CUDA_VISIBLE_DEVICES leaves them.
int card_count();
size_t capacity();
std::vector<User> users(int card);
size_t used(int card);
int device_count();
int card_of(int device);

int current_device();
void set_current_device(int device);
bool has_context(int device);

// Begins every call. It fails in a forked child, and crashes in a process that was cloned past the fork handlers.
Status enter();

// Books memory on a device under any key.
Status take(const void* key, int device, size_t bytes);
size_t give_back(const void* key);

void* reserve_addresses(size_t bytes);
bool is_device_address(const void* address);
Status allocate(void** address, size_t bytes);
Status release(void* address);
void* new_handle();

}  // namespace card

// Begins the definition of an exported function. Its C++ name is another, so that its parameters may be fewer and
// plainer than in NVIDIA's headers.
#define CALL(name, ...)                                         \
    extern "C" int name##_stand_in(__VA_ARGS__) __asm__(#name); \
    int name##_stand_in(__VA_ARGS__)

#define ENTER() \
    if (const card::Status refusal = card::enter()) return refusal

#define DOES_NOTHING(name) \
    CALL(name) { return card::enter(); }

// Gives `value` through its first parameter.
#define ANSWERS(name, type, value) \
    CALL(name, type* answer) {     \
        ENTER();                   \
        *answer = value;           \
        return card::SUCCESS;      \
    }

#define MAKES_HANDLE(name) ANSWERS(name, void*, card::new_handle())
