// Stands in for the allocator of an accelerator that is not CUDA's. It takes over the allocation of CPU tensors, and
// reports each block to c10 as such an allocator does.

#include <c10/core/Allocator.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <map>

namespace {

c10::Device device(c10::DeviceType::XPU, 0);
char* card;
size_t capacity, allocated, reserved, peak;
bool reports;
// A freed block is only ever reused at its own size.
auto& cached = *new std::multimap<size_t, void*>;
auto& sizes = *new std::map<void*, size_t>;

void release(void* block) {
    const size_t size = sizes.extract(block).mapped();
    allocated -= size;
    cached.emplace(size, block);
    if (reports) c10::reportMemoryUsageToProfiler(block, -int64_t(size), allocated, reserved, device);
}

struct Allocator final : c10::Allocator {
    c10::DataPtr allocate(size_t requested) override {
        const size_t size = (requested / 512 + (requested % 512 != 0 || requested == 0)) * 512;
        void* block = card + reserved;
        if (auto reused = cached.extract(size)) {
            block = reused.mapped();
        } else if (reserved + size <= capacity) {
            reserved += size;
        } else {
            if (reports) c10::reportOutOfMemoryToProfiler(size, allocated, reserved, device);
            TORCH_CHECK_WITH(OutOfMemoryError, false, "XPU out of memory");
        }
        sizes[block] = size;
        allocated += size;
        peak = std::max(peak, allocated);
        if (reports) c10::reportMemoryUsageToProfiler(block, size, allocated, reserved, device);
        return {block, block, release, c10::Device(c10::DeviceType::CPU)};
    }

    void copy_data(void* to, const void* from, size_t count) const override { default_copy_data(to, from, count); }
};

}  // namespace

extern "C" void start(int type, size_t bytes, bool reporting) {
    device = c10::Device(c10::DeviceType(type), 0);
    capacity = bytes, reports = reporting;
    // A shared mapping is no part of the host's heap, as a card's memory is not.
    card = static_cast<char*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    c10::SetCPUAllocator(new Allocator, 200);
}

extern "C" void figures(size_t* out) { out[0] = allocated, out[1] = reserved, out[2] = peak; }
