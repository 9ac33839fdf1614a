/* What the stand-in headers call, and the C library's ways to print and to end a process. */

enum { LONGEST_TEXT = 4096 };

static void call(Request request)
{
    Kernel *k = running;
    request.site = CALL_SITE(k);
    settle(k);
    submit(k, request);
}

const sqekit_seat *sqekit_here(void)
{
    running->asked_for_seat = true;
    return running->seat;
}

/* On the device a UB address fits 32 bits, so code may have cut a real one down to that. */
uint64_t sqekit_ub_address(uint64_t value)
{
    const sqekit_seat *seat = sqekit_here();
    uint32_t into_ub = value - seat->ub;
    return value > UINT32_MAX ? value : seat->ub + (value >= seat->ub_bytes && into_ub < seat->ub_bytes ? into_ub : value);
}

/* The clock runs ever faster while the kernel does nothing but watch it, so that a delay takes few steps. */
uint64_t sqekit_cycle(void)
{
    Kernel *k = running;
    k->cycles_skipped += k->next_skip;
    k->next_skip = MIN(k->next_skip + k->next_skip / 8 + 1, UINT32_MAX);
    return (k->in.max_steps - k->steps_left) / STEPS_PER_REQUEST + k->cycles_skipped;
}

void sqekit_copy(uint64_t target, uint64_t source, uint64_t length, uint64_t rows, uint64_t target_stride,
                 uint64_t source_stride)
{
    call((Request){DO_copy, 0, target, source, length, rows, target_stride, source_stride});
}

void sqekit_fill(uint64_t target, uint64_t length, uint64_t rows, uint64_t stride, uint64_t pattern)
{
    call((Request){DO_fill, 0, target, 0, length, rows, stride, .value = pattern});
}

void sqekit_vector(const char *formula, uint64_t count, uint64_t target, uint64_t left, uint64_t right, uint64_t scalar)
{
    call((Request){DO_vector, 0, target, left, count, .source_stride = right, .value = scalar, .bytes = (void *)formula});
}

void sqekit_atomic_add(uint64_t address, uint64_t value, uint64_t length)
{
    call((Request){DO_atomic_add, 0, address, .length = length, .value = value});
}

static uint64_t event_number(int source, int target, int64_t id)
{
    if ((unsigned)source >= PIPES || (unsigned)target >= PIPES || source == target)
        sqekit_fail("an event runs between two different pipes of S, V, MTE2 and MTE3");
    if ((uint64_t)id >= EVENT_IDS)
        sqekit_fail("an event id is 0 to %d, not %lld", EVENT_IDS - 1, (long long)id);
    return (source * PIPES + target) * EVENT_IDS + id;
}

void sqekit_set_flag(int source, int target, int64_t id)
{
    call((Request){DO_set_flag, .value = event_number(source, target, id)});
}

void sqekit_wait_flag(int source, int target, int64_t id)
{
    call((Request){DO_wait_flag, .value = event_number(source, target, id)});
}

void sqekit_pipe_barrier(int pipe)
{
    if ((unsigned)pipe > PIPE_ALL)
        sqekit_fail("a vector core has no pipe %d", pipe);
    call((Request){DO_pipe_barrier, .value = pipe});
}

void sqekit_fence(void) { call((Request){DO_fence}); }
void sqekit_sync_all(void) { call((Request){DO_sync_all}); }
void sqekit_dcci_all(void) { call((Request){DO_dcci_all}); }

/* Globals, SHMEM's state among them, are in global memory on the device, but no cache holds them here. */
void sqekit_dcci(uint64_t address)
{
    if (!is_private(running, AT(address), 1))
        call((Request){DO_dcci, 0, address});
}

void sqekit_fail(const char *format, ...)
{
    char text[LONGEST_TEXT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    call((Request){DO_fault, .bytes = text});
    __builtin_unreachable();
}

EXPORT int __wrap_printf(const char *format, ...)
{
    char text[LONGEST_TEXT];
    va_list arguments;
    va_start(arguments, format);
    latest_block = CALLER; /* a bad argument faults in the C library */
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    call((Request){DO_print, .bytes = text});
    return length;
}

EXPORT void __wrap___assert_fail(const char *condition) { sqekit_fail("the assertion `%s` fails", condition); }
/* Globals are dropped with their core, not destroyed when the process ends. */
EXPORT int __wrap___cxa_atexit(void) { return 0; }
EXPORT void __wrap_exit(int status) { sqekit_fail("the kernel calls exit(%d)", status); }
