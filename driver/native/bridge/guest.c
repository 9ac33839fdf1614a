/* A guest's life: its stack, and the switches to it and from it. */

enum {
    GUARD_BYTES = 1 << 16,
    MEMORY_BYTES = 2 << 20,
    RESERVE_BYTES = 1 << 18, /* of the stack, for the bridge's own calls */
    POISONED_BYTES = 1 << 14,
    MOST_SPARE_STACKS = 1024
};

static jmp_buf host;
static volatile bool block_since_tick;
static struct { uint8_t *memory[MOST_SPARE_STACKS]; int count; } spare;

static uint8_t *memory_take(void)
{
    if (spare.count)
        return spare.memory[--spare.count];
    uint8_t *mapping = mmap(NULL, GUARD_BYTES + MEMORY_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    mprotect(mapping, GUARD_BYTES, PROT_NONE);
    return mapping + GUARD_BYTES;
}

static void *push(Kernel *k, size_t size)
{
    return k->stack_top -= (size + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
}

/* NULL if the host has no memory for the stack. */
EXPORT Kernel *sqekit_start(const Setting *setting, const char *arguments, size_t size)
{
    uint8_t *memory = memory_take();
    if (!memory)
        return NULL;
    Kernel *k = allocated(NULL, sizeof *k);
    *k = (Kernel){.answer = NO_ANSWER, .in = *setting, .memory = {(uintptr_t)memory, MEMORY_BYTES},
                  .stack_top = memory + MEMORY_BYTES, .steps_left = setting->max_steps};
    k->arguments = memcpy(push(k, size), arguments, size);
    k->seat = memcpy(push(k, sizeof *k->seat), &setting->seat, sizeof *k->seat);
    k->seat->heap = push(k, (k->seat->pes + 1) * sizeof(void *));
    for (uint64_t pe = 0; pe <= k->seat->pes; pe++)
        k->seat->heap[pe] = AT(setting->arena + pe * k->seat->heap_bytes);
    signals_hold();
    return k;
}

EXPORT void sqekit_drop(Kernel *k)
{
    signals_release();
    if (k->in.library->owner == k)
        k->in.library->owner = NULL;
    if (spare.count < MOST_SPARE_STACKS)
        spare.memory[spare.count++] = AT(k->memory.start);
    else
        munmap(AT(k->memory.start - GUARD_BYTES), GUARD_BYTES + MEMORY_BYTES);
    free(k->globals);
    free(k->readers);
    free(k);
}

/* Host code's globals may use the heap, so this goes unchecked, and is done once unless it depends on the core. */
__attribute__((noinline)) static void initialise_globals(Kernel *k)
{
    Library *library = k->in.library;
    k->initialising = true;
    for (void (**initialise)(void) = library->initialiser; initialise < library->initialisers_end;)
        (*initialise++)();
    k->initialising = false, k->steps_left = k->in.max_steps;
    if (!k->asked_for_seat) {
        memcpy(library->initial_globals, AT(library->globals.start), library->globals.length);
        library->initialiser = library->initialisers_end;
    }
}

/* A local that is read before it is set then has the same value in every run. */
__attribute__((noinline)) static void poison_stack(void)
{
    uint8_t locals[POISONED_BYTES];
    __asm__ volatile("" : : "r"(memset(locals, POISON, sizeof locals)) : "memory");
}

static void guest_main(void)
{
    Kernel *k = running;
    if (k->in.library->initialiser < k->in.library->initialisers_end)
        initialise_globals(k);
    poison_stack();
    k->in.enter(k->arguments);
    settle(k);
    submit(k, (Request){DO_end});
}

__attribute__((noinline)) static void guest_enter(Kernel *k)
{
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = AT(k->memory.start), .ss_size = k->stack_top - AT(k->memory.start)};
    context.uc_link = NULL;
    makecontext(&context, guest_main, 0);
    k->started = true;
    setcontext(&context);
}

/* Runs the guest up to its next request. */
static void guest_resume(Kernel *k)
{
    globals_put_in_place(k);
    running = k, block_since_tick = true;
    if (!_setjmp(host)) {
        if (k->started)
            _longjmp(k->guest, 1);
        guest_enter(k);
    }
    running = NULL;
}

/* For a request that the guest does not come back from. */
__attribute__((noreturn)) static void guest_stop(Kernel *k, int what, int site, const char *text)
{
    patches_close();
    k->request = (Request){what, site, .bytes = (void *)text};
    _longjmp(host, 1);
}

__attribute__((noinline)) static uint8_t *below_this_frame(void)
{
    return __builtin_frame_address(0);
}

static void submit(Kernel *k, Request request)
{
    if ((k->steps_left -= STEPS_PER_REQUEST) < 0 && request.what != DO_end)
        guest_stop(k, DO_out_of_steps, request.site, NULL);
    k->request = request, k->next_skip = 0;
    k->stack_pointer = below_this_frame();
    if (!_setjmp(k->guest))
        _longjmp(host, 1);
}

static inline void check_stack(Kernel *k)
{
    if ((uintptr_t)__builtin_frame_address(0) < k->memory.start + RESERVE_BYTES)
        guest_stop(k, DO_fault, CALL_SITE(k), "the kernel overflows its stack");
}
