// Fills every register, and spins until SIGUSR1 comes. It then counts the bytes that are no longer what they were.
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define VECTORS "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define PREDICATES "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define WORDS "3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30"

// SVE's vectors may have 256 bytes.
struct registers {
    unsigned long words[31], flags;
    char vectors[32 * 256], predicates[16 * 32];
};

static volatile int has_ended;
static void end(int number) { has_ended = 1; }

// `x0` is the registers, `x1` the flag, and `x2` whether there is SVE. The loop leaves the condition flags alone.
void spin(struct registers *, volatile int *, long);
__asm__(".arch armv8.2-a+sve\n"
        ".macro move_all operation\n"
        "    add x3, x0, #256; add x4, x3, #8192; cbz x2, 1f\n"
        "    .irp n," VECTORS "\n \\operation z\\n, [x3, #\\n, mul vl]\n .endr\n"
        "    .irp n," PREDICATES "\n \\operation p\\n, [x4, #\\n, mul vl]\n .endr\n"
        "    b 2f\n"
        "1:  .irp n," VECTORS "\n \\operation q\\n, [x3, #16 * \\n]\n .endr\n"
        "2:\n"
        ".endm\n"
        ".macro callers operation\n"
        "    .irp n,19,20,21,22,23,24,25,26,27,28,29,30\n \\operation x\\n, [sp, #8 * \\n]\n .endr\n"
        "    .irp n,8,9,10,11,12,13,14,15\n \\operation d\\n, [sp, #8 * \\n]\n .endr\n"
        ".endm\n"
        ".text\n .balign 4\n .globl spin\n .hidden spin\n"
        "spin: sub sp, sp, #256; callers str; str x2, [sp]\n"
        "    move_all ldr; ldr x3, [x0, #248]; msr nzcv, x3\n"
        "    .irp n," WORDS "\n ldr x\\n, [x0, #8 * \\n]\n .endr\n"
        "3:  ldr w2, [x1]; cbz w2, 3b\n"
        "    .irp n," WORDS "\n str x\\n, [x0, #8 * \\n]\n .endr\n"
        "    mrs x3, nzcv; str x3, [x0, #248]; ldr x2, [sp]; move_all str\n"
        "    callers ldr; add sp, sp, #256; ret\n");

int changed_bytes(int with_sve) {
    static struct registers before, after;
    static char other_stack[1 << 16];
    for (unsigned at = 0; at < sizeof before; at++) ((char *)&before)[at] = at * 2654435761u >> 24;
    before.flags = 0xa0000000;
    after = before;
    stack_t stack = {.ss_sp = other_stack, .ss_size = sizeof other_stack};
    sigaltstack(&stack, NULL);
    signal(SIGUSR1, end);
    if (write(1, "under way\n", 10) < 0) return -1;
    errno = EDOM;
    spin(&after, &has_ended, with_sve && getauxval(AT_HWCAP) & HWCAP_SVE);
    int changed = errno != EDOM;
    sigaltstack(NULL, &stack);
    changed += stack.ss_sp != other_stack;
    for (unsigned at = 0; at < sizeof before; at++) changed += ((char *)&before)[at] != ((char *)&after)[at];
    return changed;
}
