// Data of each thread's own, which the loader allocates at its first use, by a call that passes through no slot.

#include <malloc.h>
#include <stdlib.h>

static __thread volatile char scratch[50000];

__attribute__((noinline)) static void use_scratch(void) { scratch[0] = 1; }

// Stands for a thread that held the allocator's lock: that would end the process too, but only now and then.
void use_or_abort_in_allocator(void) {
    int before = mallinfo().uordblks;
    use_scratch();
    if (mallinfo().uordblks != before) abort();
}
