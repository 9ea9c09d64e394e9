#include "card.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>

namespace card {
namespace {

constexpr int MOST_CARDS = 8;
constexpr int MOST_PROCESSES = 256;
constexpr size_t GRAIN = 4096;
// Far from all that the kernel hands out by itself.
constexpr size_t FIRST_ADDRESS = 0x600000000000;
constexpr size_t ADDRESSES = size_t(1) << 44;

struct Row {
    std::atomic<pid_t> pid;
    std::atomic<size_t> bytes[MOST_CARDS];
};

struct Table {
    std::atomic<int> count;
    Row rows[MOST_PROCESSES];
};

struct Booking {
    int card;
    size_t bytes;
};

std::mutex bookings_lock;
// Tensors are still freed while static objects are destroyed.
auto& bookings = *new std::map<const void*, Booking>;
std::atomic<bool> contexts[MOST_CARDS];
std::atomic<size_t> next_address{FIRST_ADDRESS}, next_handle{0x1000};
thread_local int current;
std::atomic<pid_t> owner;
bool is_forked;

Table& table() {
    static Table* const mapped = [] {
        const int file = open(getenv("STAND_IN_FILE"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (ftruncate(file, sizeof(Table)) != 0) abort();
        void* pages = mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        close(file);
        return static_cast<Table*>(pages);
    }();
    return *mapped;
}

Row& own_row() {
    static Row& row = table().rows[table().count++];
    row.pid = owner.load();
    return row;
}

const std::vector<int>& visible_cards() {
    static const auto& cards = *[] {
        auto* cards = new std::vector<int>;
        const char* listed = getenv("CUDA_VISIBLE_DEVICES");
        std::istringstream numbers(listed ? listed : "");
        for (std::string number; std::getline(numbers, number, ',');) cards->push_back(std::stoi(number));
        for (int card = 0; !listed && card < card_count(); card++) cards->push_back(card);
        return cards;
    }();
    return cards;
}

}  // namespace

size_t setting(const char* variable, size_t otherwise) {
    const char* text = getenv(variable);
    return text ? strtoull(text, nullptr, 10) : otherwise;
}

int card_count() { return setting("STAND_IN_CARDS", 1); }
size_t capacity() { return setting("STAND_IN_MIB", 1024) << 20; }
int device_count() { return visible_cards().size(); }
int card_of(int device) { return visible_cards().at(device); }

std::vector<User> users(int card) {
    std::vector<User> found;
    for (int at = 0; at < table().count; at++) {
        const User user{table().rows[at].pid, table().rows[at].bytes[card]};
        if (user.bytes > 0 && kill(user.pid, 0) == 0) found.push_back(user);
    }
    return found;
}

size_t used(int card) {
    size_t sum = 0;
    for (const User& user : users(card)) sum += user.bytes;
    return sum;
}

int current_device() { return current; }
bool has_context(int device) { return contexts[device]; }

void set_current_device(int device) {
    current = device;
    contexts[device] = true;
}

Status enter() {
    pid_t first = 0;
    if (owner.compare_exchange_strong(first, getpid())) {
        pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
    } else if (is_forked) {
        return NOT_INITIALIZED;
    } else if (first != getpid()) {
        __builtin_trap();
    }
    return SUCCESS;
}

Status take(const void* key, int device, size_t bytes) {
    const std::lock_guard guard(bookings_lock);
    const int card = card_of(device);
    if (used(card) + bytes > capacity()) return OUT_OF_MEMORY;
    contexts[device] = true;
    own_row().bytes[card] += bytes;
    bookings[key] = {card, bytes};
    return SUCCESS;
}

size_t give_back(const void* key) {
    const std::lock_guard guard(bookings_lock);
    const auto booking = bookings.extract(key);
    if (!booking) return 0;
    own_row().bytes[booking.mapped().card] -= booking.mapped().bytes;
    return booking.mapped().bytes;
}

// Nothing is ever mapped there, and no address is given out twice.
void* reserve_addresses(size_t bytes) {
    return reinterpret_cast<void*>(next_address.fetch_add((bytes / GRAIN + 1) * GRAIN));
}

bool is_device_address(const void* address) { return reinterpret_cast<size_t>(address) - FIRST_ADDRESS < ADDRESSES; }

Status allocate(void** address, size_t bytes) {
    ENTER();
    if (bytes > capacity()) return OUT_OF_MEMORY;
    *address = reserve_addresses(bytes);
    return take(*address, current, bytes);
}

Status release(void* address) {
    ENTER();
    give_back(address);
    return SUCCESS;
}

void* new_handle() { return reinterpret_cast<void*>(next_handle.fetch_add(16)); }

}  // namespace card
