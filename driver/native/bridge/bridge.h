/* The bridge between a compiled kernel and the model's C core. Its files build as one unit.

   A kernel, the guest, runs on a stack of its own. For each operation it leaves a request and switches back
   to the host, which passes it to the core. So neither Python nor the core ever runs on the guest's stack,
   and a guest can be dropped, or copied and tried out, at any request. */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE /* its longjmp refuses to change stacks */

#include <link.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

#include "api.h"
#include "sqekit/calls.h"

#define EXPORT __attribute__((visibility("default")))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define AT(address) ((uint8_t *)(uintptr_t)(address))
#define SAME(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #ours)

SAME(SQEKIT_PIPE_S, LANE_S);
SAME(SQEKIT_PIPE_V, LANE_V);
SAME(SQEKIT_PIPE_MTE2, LANE_MTE2);
SAME(SQEKIT_PIPE_MTE3, LANE_MTE3);
SAME(SQEKIT_PIPE_ALL, PIPE_ALL);
SAME(SQEKIT_EVENT_IDS, EVENT_IDS);
SAME(SQEKIT_LINE_BYTES, LINE_BYTES);
SAME(SQEKIT_POISON, POISON);

/* Python gives the addresses of these, by name. */
#define CORE_FUNCTIONS(X)                                                                                  \
    X(core_load) X(core_store) X(core_atomic_add) X(core_dcci) X(core_dcci_all) X(core_copy) X(core_fill) \
    X(core_set_flag) X(core_wait_flag) X(core_pipe_barrier) X(core_fence) X(core_sync_all) X(core_peek)   \
    X(core_is_undefined) X(core_poll_begin) X(core_poll_ages) X(core_poll_value) X(core_poll_accept)      \
    X(core_poll_keep) X(core_poll_exact) X(machine_last_write)
#define MEMBER(name) __typeof__(name) *name;
static struct { CORE_FUNCTIONS(MEMBER) } model;

typedef struct { uint64_t start, length; } Extent;

static inline bool holds(Extent extent, uint64_t address, uint64_t length)
{
    return address - extent.start < extent.length && length <= extent.start + extent.length - address;
}

static inline bool meets(Extent a, Extent b)
{
    return a.start < b.start + b.length && b.start < a.start + a.length;
}

/* Python knows the requests by these names. Those from set_flag to dcci_all are methods of its Core. */
#define REQUESTS(X)                                                                                    \
    X(load) X(store) X(copy) X(fill) X(atomic_add) X(set_flag) X(wait_flag) X(pipe_barrier) X(fence)   \
    X(sync_all) X(dcci) X(dcci_all) X(vector) X(print) X(fault) X(out_of_steps) X(end)
#define ENUMERATOR(name) DO_##name,
enum { REQUESTS(ENUMERATOR) };

typedef struct {
    int what, site;
    uint64_t target, source, length, rows, target_stride, source_stride, value;
    void *bytes; /* what a store writes, where a load's result goes, or text */
} Request;

typedef struct Kernel Kernel;

typedef struct {
    const char *path;
    uint64_t base;
    Extent image, globals;
    uint8_t *initial_globals;
    void (**initialiser)(void), (**initialisers_end)(void);
    Kernel *owner; /* whose globals are in place */
} Library;

/* What Python sets for one core's run of a kernel. */
typedef struct {
    Library *library;
    void (*enter)(const char *arguments);
    Machine *machine;
    Port *port;
    Core *core;
    uint64_t actor, first_site, arena, max_steps, intercepted, declares_polls;
    sqekit_seat seat;
} Setting;

/* What a run has learnt of a site that reads global memory. */
typedef struct { uint64_t visits, values, last_value; bool asked, is_poll; } Reader;

struct Kernel {
    Request request; /* first, for Python to read */
    const char *question;
    int answer;
    Setting in;

    Extent memory;             /* the guest's stack and, above it, its seat and arguments */
    uint8_t *stack_top, *stack_pointer;
    sqekit_seat *seat;
    char *arguments;
    uint8_t *globals;
    jmp_buf guest;
    int64_t steps_left;
    uint64_t cycles_skipped, next_skip;
    bool started, initialising, asked_for_seat, rehearsing;

    Reader *readers;
    int reader_count, cached_polls, older_values_refused;
    int interruption;          /* what Python must see before the request can be served */
    bool asking;               /* the request is served again, once Python has answered */
};

enum { FOR_PYTHON = -1, NO_ANSWER = -1, STEPS_PER_REQUEST = 50 };

static Kernel *running; /* while a guest's code runs; Python's lock keeps other threads out */

static void *allocated(void *old, size_t size);
static int site_from(Kernel *k, uint64_t pc, const uint64_t *frame);
static void guest_resume(Kernel *k);
static void submit(Kernel *k, Request request);
static void settle(Kernel *k);
static void patches_close(void);
static int visible_bytes(Kernel *k, uint64_t address, uint64_t length, uint8_t *out);
static int ask(Kernel *k, const char *question);
static void signals_hold(void);
static void signals_release(void);

#define CALL_SITE(k) site_from(k, 0, __builtin_frame_address(0))
