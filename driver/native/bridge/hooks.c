/* Scalar loads and stores. The compiler calls a hook before each; the linker's --wrap leads it here.

   A hook cannot redirect the access, so it patches the real bytes instead: it puts there what this core would
   see through its cache. Before the model next moves, it takes what was stored and puts the real bytes back. */

enum { LARGEST_ACCESS = 1 << 16, PIECE_BYTES = 4096 };

typedef struct {
    uint8_t *at;
    size_t length; /* 0 while closed */
    int site;
    uint8_t hidden[LARGEST_ACCESS], shown[LARGEST_ACCESS];
} Patch;

static Patch load_patch, store_patch;
static bool store_was_last; /* no other hook has run since the store's */

static void patch_open(Patch *patch, uint8_t *at, size_t length, int site, const uint8_t *bytes)
{
    memcpy(patch->hidden, at, length);
    memcpy(at, memmove(patch->shown, bytes, length), length);
    patch->at = at, patch->length = length, patch->site = site;
}

static void patch_close(Patch *patch)
{
    if (patch->length)
        memcpy(patch->at, patch->hidden, patch->length);
    patch->length = 0;
}

static void patches_close(void)
{
    patch_close(&load_patch);
    patch_close(&store_patch);
}

static void load(Kernel *k, int site, const void *address, void *out, size_t length)
{
    submit(k, (Request){DO_load, site, .source = (uintptr_t)address, .length = length, .rows = 1, .bytes = out});
}

static void store(Kernel *k, int site, void *address, const void *bytes, size_t length)
{
    submit(k, (Request){DO_store, site, (uintptr_t)address, .length = length, .rows = 1, .bytes = (void *)bytes});
}

/* Passes on the store that was last announced, which has happened by now. */
static void settle(Kernel *k)
{
    size_t length = store_patch.length;
    check_stack(k);
    uint8_t bytes[length + 1];
    if (length)
        memcpy(bytes, store_patch.at, length);
    patches_close();
    if (length)
        store(k, store_patch.site, store_patch.at, bytes, length);
}

static inline bool is_private(const Kernel *k, const void *address, size_t length)
{
    return holds(k->memory, (uintptr_t)address, length) || holds(k->in.library->image, (uintptr_t)address, length) ||
           k->initialising;
}

static void check_access(Kernel *k, int site, const void *address, size_t length)
{
    check_stack(k);
    if (length > LARGEST_ACCESS)
        guest_stop(k, DO_fault, site, "one assignment moves more than 64 KiB of device memory; use memcpy");
}

__attribute__((noinline)) static void will_load(Kernel *k, uint8_t *address, size_t length, bool follows_store)
{
    int site = CALL_SITE(k), store_site = store_patch.site;
    check_access(k, site, address, length);
    /* For `*a = *b` g++ announces the store, then the load, and only then copies. So a store that has changed
       nothing yet stays open. */
    uint8_t *target = store_patch.at, bytes[length], unchanged[length];
    bool copying = follows_store && store_patch.length == length && !memcmp(target, store_patch.shown, length) &&
                   !meets((Extent){(uintptr_t)target, length}, (Extent){(uintptr_t)address, length});
    if (copying) {
        memcpy(unchanged, target, length);
        patches_close();
    }
    settle(k);
    load(k, site, address, bytes, length);
    if (copying)
        patch_open(&store_patch, target, length, store_site, unchanged);
    patch_open(&load_patch, address, length, site, bytes);
}

/* The present bytes are shown first, since a store to a bit-field keeps its neighbours. */
__attribute__((noinline)) static void will_store(Kernel *k, uint8_t *address, size_t length)
{
    int site = CALL_SITE(k);
    check_access(k, site, address, length);
    settle(k);
    if (visible_bytes(k, (uintptr_t)address, length, store_patch.shown) & PEEK_UNREACHABLE)
        store(k, site, address, store_patch.shown, length); /* the core reports it, and ends the run */
    patch_open(&store_patch, address, length, site, store_patch.shown);
}

static inline void on_load(void *address, size_t length)
{
    bool follows_store = store_was_last;
    store_was_last = false;
    if (length && !is_private(running, address, length))
        will_load(running, address, length, follows_store);
}

static inline void on_store(void *address, size_t length)
{
    store_was_last = false;
    if (length && !is_private(running, address, length))
        will_store(running, address, length), store_was_last = true;
}

/* g++ uses ThreadSanitizer's hooks. clang++ uses AddressSanitizer's, since its others skip odd sizes. */
#define SIZED_HOOKS(size)                                                                     \
    EXPORT void __wrap___tsan_read##size(void *address) { on_load(address, size); }           \
    EXPORT void __wrap___tsan_write##size(void *address) { on_store(address, size); }         \
    EXPORT void __wrap___asan_load##size##_noabort(void *address) { on_load(address, size); } \
    EXPORT void __wrap___asan_store##size##_noabort(void *address) { on_store(address, size), store_was_last = false; }
SIZED_HOOKS(1) SIZED_HOOKS(2) SIZED_HOOKS(4) SIZED_HOOKS(8) SIZED_HOOKS(16)

EXPORT void __wrap___tsan_read_range(void *address, size_t length) { on_load(address, length); }
EXPORT void __wrap___tsan_write_range(void *address, size_t length) { on_store(address, length); }
EXPORT void __wrap___tsan_vptr_update(void *address) { on_store(address, sizeof(void *)); }
EXPORT void __wrap___asan_loadN_noabort(void *address, size_t length) { on_load(address, length); }
EXPORT void __wrap___asan_storeN_noabort(void *address, size_t length) { on_store(address, length), store_was_last = false; }
EXPORT void __wrap___tsan_init(void) {}
EXPORT void __wrap___tsan_func_entry(void) {}
EXPORT void __wrap___tsan_func_exit(void) {}
EXPORT void __wrap___asan_handle_no_return(void) {}

/* Hashes of the blocks that the kernel runs, and of what it compares. A rehearsal tells passes apart by them. */
static uint64_t path, comparisons;

static inline uint64_t mixed(uint64_t hash, uint64_t value)
{
    return ((hash << 7 | hash >> 57) + value) * 0x9E3779B97F4A7C15u;
}

/* Called in every basic block. */
EXPORT void __wrap___sanitizer_cov_trace_pc(void)
{
    Kernel *k = running;
    store_was_last = false;
    block_since_tick = true;
    latest_block = CALLER;
    path = mixed(path, latest_block.pc);
    if (--k->steps_left < 0)
        guest_stop(k, DO_out_of_steps, CALL_SITE(k), NULL);
}

static inline void compared(uint64_t left, uint64_t right)
{
    comparisons = mixed(mixed(comparisons, left), right);
}

#define COMPARISON_HOOKS(size, type)                                                                  \
    EXPORT void __wrap___sanitizer_cov_trace_cmp##size(type left, type right) { compared(left, right); } \
    EXPORT void __wrap___sanitizer_cov_trace_const_cmp##size(type left, type right) { compared(left, right); }
COMPARISON_HOOKS(1, uint8_t) COMPARISON_HOOKS(2, uint16_t) COMPARISON_HOOKS(4, uint32_t) COMPARISON_HOOKS(8, uint64_t)

EXPORT void __wrap___sanitizer_cov_trace_cmpd(double left, double right)
{
    union { double real; uint64_t bits; } sides[] = {{left}, {right}};
    compared(sides[0].bits, sides[1].bits);
}
EXPORT void __wrap___sanitizer_cov_trace_cmpf(float left, float right) { __wrap___sanitizer_cov_trace_cmpd(left, right); }
EXPORT void __wrap___sanitizer_cov_trace_switch(uint64_t value) { compared(value, 0); }

static void read_piece(Kernel *k, int site, const void *address, void *out, size_t length)
{
    if (is_private(k, address, length))
        memcpy(out, address, length);
    else
        load(k, site, address, out, length);
}

static void write_piece(Kernel *k, int site, void *address, const void *bytes, size_t length)
{
    if (is_private(k, address, length))
        memcpy(address, bytes, length);
    else
        store(k, site, address, bytes, length);
}

/* The compiler announces a large assignment, and may then call the C library to make it. */
static bool needs_no_request(const Patch *patch, const void *address, size_t length)
{
    return is_private(running, address, length) || (patch->at == address && patch->length == length);
}

EXPORT void *__wrap_memmove(void *target, const void *source, size_t length)
{
    if (needs_no_request(&store_patch, target, length) && needs_no_request(&load_patch, source, length))
        return memmove(target, source, length);
    Kernel *k = running;
    int site = CALL_SITE(k);
    bool backwards = (uintptr_t)target - (uintptr_t)source < length;
    uint8_t piece[MIN(length, PIECE_BYTES) + 1];
    settle(k);
    for (size_t done = 0, size; done < length; done += size) {
        size = MIN(length - done, PIECE_BYTES);
        size_t at = backwards ? length - done - size : done;
        read_piece(k, site, AT(source) + at, piece, size);
        write_piece(k, site, AT(target) + at, piece, size);
    }
    return target;
}

EXPORT void *__wrap_memset(void *target, int value, size_t length)
{
    if (needs_no_request(&store_patch, target, length))
        return memset(target, value, length);
    Kernel *k = running;
    int site = CALL_SITE(k);
    uint8_t piece[MIN(length, PIECE_BYTES) + 1];
    memset(piece, value, sizeof piece);
    settle(k);
    for (size_t done = 0; done < length; done += PIECE_BYTES)
        write_piece(k, site, AT(target) + done, piece, MIN(length - done, PIECE_BYTES));
    return target;
}

EXPORT int __wrap_memcmp(const void *left, const void *right, size_t length)
{
    Kernel *k = running;
    int site = CALL_SITE(k), order = 0;
    uint8_t pieces[2][MIN(length, PIECE_BYTES) + 1];
    settle(k);
    for (size_t done = 0, size; done < length && !order; done += size) {
        size = MIN(length - done, PIECE_BYTES);
        read_piece(k, site, AT(left) + done, pieces[0], size);
        read_piece(k, site, AT(right) + done, pieces[1], size);
        order = memcmp(pieces[0], pieces[1], size);
    }
    return order;
}

#define SAME_AS(name, other) EXPORT __typeof__(__wrap_##other) __wrap_##name __attribute__((alias("__wrap_" #other)));
SAME_AS(memcpy, memmove)
SAME_AS(__asan_memcpy, memmove)
SAME_AS(__asan_memmove, memmove)
SAME_AS(__asan_memset, memset)
