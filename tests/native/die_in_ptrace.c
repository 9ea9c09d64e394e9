// Preloaded into leakline, this kills it just after the first ptrace request with the number in DIE_AFTER.
// After the first with the number in SIGNAL_AFTER, it sends SIGUSR1 to the process that is traced.
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

long ptrace(int request, int thread, void *address, void *data) {
    long result = syscall(SYS_ptrace, request, thread, address, data);
    if (request == atoi(getenv("DIE_AFTER"))) kill(getpid(), SIGKILL);
    static int has_signalled;
    const char *signal_after = getenv("SIGNAL_AFTER");
    if (signal_after && request == atoi(signal_after) && !has_signalled++) kill(thread, SIGUSR1);
    return result;
}
