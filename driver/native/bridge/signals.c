/* Faults and loops that no hook sees. The handlers work only while some kernel has started and not ended. */

static const struct { int number; const char *meaning; } FAULTS[] = {
    {SIGSEGV, "the kernel jumps to a wild address, writes to a constant, or has damaged its stack (SIGSEGV)"},
    {SIGBUS, "the kernel makes an access that the host refuses (SIGBUS)"},
    {SIGFPE, "the kernel divides by zero, or overflows a division (SIGFPE)"},
    {SIGILL, "the kernel traps, or leaves a function without returning a value (SIGILL)"},
    {SIGTRAP, "the kernel traps (SIGTRAP)"},
    {SIGABRT, "the kernel aborts, or throws an exception (SIGABRT)"},
};
enum { FAULT_KINDS = sizeof FAULTS / sizeof *FAULTS, SIGNAL_STACK_BYTES = 1 << 17, TICK_MICROSECONDS = 50000 };

static struct sigaction earlier_action[FAULT_KINDS];
static int holders;
static pthread_t guest_thread;
static struct sigaction earlier_tick_action;
static struct itimerval earlier_timer;

typedef struct { uint64_t pc; const uint64_t *frame; } Position;
#define CALLER (Position){(uintptr_t)__builtin_return_address(0) - 1, *(uint64_t **)__builtin_frame_address(0)}
static Position latest_block; /* where the guest was last seen */

static Position position_in(const ucontext_t *context)
{
    const mcontext_t *registers = &context->uc_mcontext;
#if defined(__x86_64__)
    return (Position){registers->gregs[REG_RIP], (const uint64_t *)registers->gregs[REG_RBP]};
#elif defined(__aarch64__)
    return (Position){registers->pc, (const uint64_t *)registers->regs[29]};
#else
#error "native kernels need an x86-64 or aarch64 host"
#endif
}

static bool is_guest(void)
{
    return running && pthread_equal(pthread_self(), guest_thread);
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    Kernel *k = running;
    int kind = 0;
    while (FAULTS[kind].number != number)
        kind++;
    if (!is_guest()) {
        sigaction(number, &earlier_action[kind], NULL);
        raise(number);
        return;
    }
    Position at = position_in(context);
    bool overflow = holds((Extent){k->memory.start - GUARD_BYTES, GUARD_BYTES}, (uintptr_t)info->si_addr, 1);
    if (!holds(k->in.library->image, at.pc, 1))
        at = latest_block;
    guest_stop(k, DO_fault, site_from(k, at.pc, at.frame), overflow ? "the kernel overflows its stack" : FAULTS[kind].meaning);
}

/* g++ puts no hook in an empty loop, so `for (;;) {}` uses up no steps. It is found by a tick of processor time
   that meets the kernel's own code with no hook run since the last one. */
static void on_tick(int number, siginfo_t *info, void *context)
{
    Position at = position_in(context);
    if (!is_guest() || !holds(running->in.library->image, at.pc, 1))
        return;
    if (!block_since_tick)
        guest_stop(running, DO_out_of_steps, site_from(running, at.pc, at.frame), NULL);
    block_since_tick = false;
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
    if (holders++)
        return;
    for (int kind = 0; kind < FAULT_KINDS; kind++)
        sigaction(FAULTS[kind].number, &action, &earlier_action[kind]);
    action.sa_sigaction = on_tick, action.sa_flags |= SA_RESTART;
    sigaction(SIGVTALRM, &action, &earlier_tick_action);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){{0, TICK_MICROSECONDS}, {0, TICK_MICROSECONDS}}, &earlier_timer);
}

static void signals_release(void)
{
    if (--holders)
        return;
    setitimer(ITIMER_VIRTUAL, &earlier_timer, NULL);
    if (earlier_tick_action.sa_handler != SIG_DFL) /* which would let a late tick end the process */
        sigaction(SIGVTALRM, &earlier_tick_action, NULL);
    for (int kind = 0; kind < FAULT_KINDS; kind++)
        sigaction(FAULTS[kind].number, &earlier_action[kind], NULL);
}
