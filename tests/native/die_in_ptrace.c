// Preloaded into leakline, this kills it just after the first ptrace request with the number in DIE_AFTER.
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

long ptrace(int request, int thread, void *address, void *data) {
    long result = syscall(SYS_ptrace, request, thread, address, data);
    if (request == atoi(getenv("DIE_AFTER"))) kill(getpid(), SIGKILL);
    return result;
}
