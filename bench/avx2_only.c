/* Preloaded, this hides AVX-512 and VNNI, so that libraries choose the code of an AVX2 CPU.
   The kernel is asked to trap CPUID, which needs `cpuid_fault` in /proc/cpuinfo. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    unsigned leaf = r[REG_RAX], part = r[REG_RCX], a, b, c, d;
    if (*(unsigned short *)r[REG_RIP] != 0xa20f) abort();
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, part, a, b, c, d);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    if (leaf == 7 && part == 0) b &= ~0xdc230000u, c &= ~0x00005842u, d &= ~0x03c0010cu;
    if (leaf == 7 && part == 1) a &= ~0x00800030u, d = 0;
    r[REG_RAX] = a, r[REG_RBX] = b, r[REG_RCX] = c, r[REG_RDX] = d;
    r[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0)) abort();
}
