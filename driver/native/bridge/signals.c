/* Faults that no hook sees coming. The handlers are in place only while some kernel has started and not ended. */

static const struct { int number; const char *meaning; } FAULTS[] = {
    {SIGSEGV, "the kernel jumps to a wild address, writes to a constant, or has damaged its stack (SIGSEGV)"},
    {SIGBUS, "the kernel makes an access that the host refuses (SIGBUS)"},
    {SIGFPE, "the kernel divides by zero, or overflows a division (SIGFPE)"},
    {SIGILL, "the kernel traps, or leaves a function without returning a value (SIGILL)"},
    {SIGTRAP, "the kernel traps (SIGTRAP)"},
};
enum { FAULT_KINDS = sizeof FAULTS / sizeof *FAULTS, SIGNAL_STACK_BYTES = 1 << 17 };

static struct sigaction earlier_action[FAULT_KINDS];
static int holders;
static pthread_t guest_thread;
static uint64_t latest_block; /* where the guest was last seen */

static void on_fault(int number, siginfo_t *info, void *context)
{
    Kernel *k = running;
    int kind = 0;
    while (FAULTS[kind].number != number)
        kind++;
    if (!k || !pthread_equal(pthread_self(), guest_thread)) {
        sigaction(number, &earlier_action[kind], NULL);
        raise(number);
        return;
    }
    const mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
#if defined(__x86_64__)
    uint64_t pc = registers->gregs[REG_RIP], frame = registers->gregs[REG_RBP];
#elif defined(__aarch64__)
    uint64_t pc = registers->pc, frame = registers->regs[29];
#else
#error "native kernels need an x86-64 or aarch64 host"
#endif
    bool overflow = holds((Extent){k->memory.start - GUARD_BYTES, GUARD_BYTES}, (uintptr_t)info->si_addr, 1);
    int site = site_from(k, holds(k->in.library->image, pc, 1) ? pc : latest_block, (const uint64_t *)frame);
    guest_stop(k, DO_fault, site, overflow ? "the kernel overflows its stack" : FAULTS[kind].meaning);
}

/* A handler cannot run on a stack that has overflowed. */
static void provide_signal_stack(void)
{
    static __thread void *memory;
    stack_t present;
    if (sigaltstack(NULL, &present) || !(present.ss_flags & SS_DISABLE))
        return;
    memory = memory ?: allocated(NULL, SIGNAL_STACK_BYTES);
    sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = SIGNAL_STACK_BYTES}, NULL);
}

static void signals_hold(void)
{
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    provide_signal_stack();
    for (int kind = 0; kind < FAULT_KINDS && !holders; kind++)
        sigaction(FAULTS[kind].number, &action, &earlier_action[kind]);
    holders++;
}

static void signals_release(void)
{
    holders--;
    for (int kind = 0; kind < FAULT_KINDS && !holders; kind++)
        sigaction(FAULTS[kind].number, &earlier_action[kind], NULL);
}
