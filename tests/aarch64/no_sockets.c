// Preloaded where the kernel has no sockets. Rust starts a program with a pair of them, which it uses as a pipe.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

int socketpair(int domain, int type, int protocol, int ends[2]) {
    if (type == (SOCK_SEQPACKET | SOCK_CLOEXEC)) return pipe2(ends, O_CLOEXEC);
    errno = ENOSYS;
    return -1;
}

ssize_t recv(int end, void *into, size_t size, int flags) { return read(end, into, size); }
