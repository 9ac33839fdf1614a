/* What Python sees of the model. This file is also the cffi cdef, so it uses no preprocessor. */

typedef struct Machine Machine;
typedef struct Stream Stream;
typedef struct Launch Launch;
typedef struct Core Core;

/* Each actor owns eight lanes of the clock. A lane that can move by itself is also a task. */
enum {
    LANE_S, LANE_V, LANE_MTE2, LANE_MTE3, LANE_FLUSH, LANE_EVICT, LANE_UB_STORE, LANE_REMOTE, LANES,
    LANE_EXECUTE = 0, LANE_FETCH = 1, PIPES = 4, PIPE_ALL = 4, EVENT_IDS = 8
};

/* An actor is (device * STREAMS + stream) * MEMBERS + index; a task is actor * LANES + lane. */
enum { STREAMS = 16, MEMBERS = 256, QUEUE_STREAM = 15, HOST_STREAM = 14 };

enum { BLOCK_BYTES = 512, LINE_BYTES = 64, SQE_BYTES = 64, POISON = 0xCD, SAMPLE_BYTES = 16 };

/* What Python must do next. The low three bits say what; the rest hold the argument. */
enum {
    NEXT_CONTINUE, NEXT_RESUME, NEXT_VECTOR, NEXT_LAUNCH_DONE, NEXT_CHOOSE, NEXT_IDLE, NEXT_FAULT, NEXT_REFUSED
};
enum { NEXT_RUN_AGAIN = 8 }; /* nothing but to let Python see a Ctrl-C */
enum { REFUSED_NOT_RUNNING, REFUSED_SHAPE, REFUSED_DIRECTION, REFUSED_NEEDS_GM, REFUSED_ALIGNMENT };

enum {
    OP_NONE, OP_LOAD, OP_STORE, OP_DCCI, OP_COPY_IN, OP_COPY_OUT, OP_VECTOR, OP_ATOMIC_ADD, OP_POLL,
    OP_SET_FLAG, OP_WAIT_FLAG, OP_PIPE_BARRIER, OP_FENCE, OP_SYNC_ALL, OP_WAIT_NOTIFY, OP_START, OP_FINISH,
    OP_FETCH, OP_SQE, OP_COMPLETION, OP_HOST_READ, OP_HOST_WRITE, OP_FREE, OP_LAUNCH
};

enum { REGION_NONE, REGION_HEAP, REGION_UB, REGION_RING, REGION_REGISTERS, REGION_CQ };
enum { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITY_NOTE };

/* Finer than the public kinds: each has its own wording. */
enum {
    CAUSE_RACE, CAUSE_STALE_LOAD, CAUSE_UNFLUSHED_STORE, CAUSE_FLAG_NEEDED_EVICTION, CAUSE_LINE_CONFLICT,
    CAUSE_WIDENED_WRITE, CAUSE_UNINITIALIZED, CAUSE_OUT_OF_BOUNDS, CAUSE_RING_OVERRUN, CAUSE_RING_ALIASED,
    CAUSE_DOORBELL_OFFSET, CAUSE_DOORBELL_VALUE, CAUSE_DOORBELL_EMPTY, CAUSE_DOORBELL_UNFILLED,
    CAUSE_BROKEN_RULE, CAUSE_REMOTE_WRITE, CAUSE_TASK_ID, CAUSE_UNPUBLISHED, CAUSE_UNAWAITED,
    CAUSE_EVENT_LEFT_SET, CAUSE_EVENT_NEVER_SET, CAUSE_EVENT_ALIAS, CAUSE_INJECTED_FAULT, CAUSE_STEP_LIMIT,
    CAUSE_UNINITIALIZED_FLAG, CAUSE_SELF_OVERLAP, CAUSE_LOST_RECORD, CAUSE_GAVE_UP, CAUSE_UB_SPIN
};

enum { QUEUE_RUNNING, QUEUE_STALLED, QUEUE_FAILING, QUEUE_HALTED };

/* Journal entries, and the mask that turns them on. */
enum { JOURNAL_ISSUED = 1, JOURNAL_READ = 2, JOURNAL_WROTE = 4, JOURNAL_SAW = 8, JOURNAL_ENDED = 16 };

typedef struct {
    int devices, generation, channels, sq_depth, doorbell_offset, head_offset, cqe_bytes;
    uint64_t ub_bytes, min_copy_out_bytes, min_sdma_bytes;
    _Bool sdma_remote_write, barrier_completes_flush, remote_write_needs_fence, flush_at_kernel_end;
    _Bool invalidate_at_kernel_start, vector_in_order, small_copy_sync, event_ids_shared;
    /* Device d starts at arena + d * device_span. The span after the last one means "my own device". */
    uint64_t device_span;
    /* Offsets in a device. A channel's registers, ring and CQ repeat at their strides, as cores' UBs do. */
    uint64_t registers_at, rings_at, ring_stride, cqs_at, cq_stride, ubs_at, ub_stride;
    /* The rest is machine_new's to fill in. */
    uint64_t arena;
    _Bool check;
} Config;

typedef struct { uint64_t address, length, stride, rows; } Span;

/* A core's latest flag read, and the write that it counts as having seen. */
typedef struct {
    int64_t site, write_site;
    uint64_t address, write_serial;
    int write_actor;
    _Bool stale;
} Sighting;

typedef struct {
    int kind, actor, lane; /* lane: the one whose progress completes the operation */
    int detail;            /* an event, a pipe, a notify id or a ring slot */
    int64_t site;
    uint64_t serial;
    uint64_t trigger;      /* the serial of an SQE's doorbell, or of a launch on each of its cores' starts */
    Span source, target;
    Sighting sighting;
    _Bool flags;
    uint8_t bytes[SQE_BYTES]; /* the SQE, or what a store wrote, placed as in its line */
} OpInfo;

typedef struct {
    OpInfo op;
    _Bool writes;
    _Bool flushed;           /* a store's dcci is ordered before the other access */
    _Bool after_other_issue; /* it is ordered after the other access's issue, if not after its end */
} AccessInfo;

typedef struct {
    int cause, severity, accesses;
    uint64_t count, last_serial, address, length;
    AccessInfo access[2];
    int64_t expected, found;
    int samples;
    _Bool refills;     /* the read got what this same call wrote the last time */
    _Bool both_orders; /* each of the two calls has gone first at some time */
    uint8_t seen[SAMPLE_BYTES], intended[SAMPLE_BYTES];
} FindingInfo;

typedef struct { int kind, device, tag; uint64_t base, size; _Bool freed; } RegionInfo;
typedef struct { int state; uint64_t published, consumed, cqes; OpInfo blocked; } QueueInfo;
typedef struct { OpInfo waiting[PIPES]; _Bool spinning; } CoreInfo;
typedef struct { uint64_t polls, dmas, events, vectors, sqes, doorbells, dma_bytes, sdma_bytes; } Counters;
typedef struct { int what, task; uint64_t step, address, extent, other; OpInfo op; } JournalEntry;

/* A scheduler's rule for its ordinary choices, which the core follows unasked before step `ask_at`. */
enum { DROPS_REMEMBERED = 1024 };
typedef struct {
    int64_t steps;
    double ask_at;
    uint64_t seed;
    _Bool ranked;
    /* Ranked: the task of highest priority. Priorities are random, and so much of each is its actor's. */
    double actor_weight;
    struct { int task; int64_t step; } drop[DROPS_REMEMBERED];
    /* Otherwise: the latest task again, with these odds, or any. */
    double odds_of_staying;
    int latest;
    _Bool evicts;
} Routine;

/* What Python reads and sets without a call. */
typedef struct {
    char *bytes; /* what the latest load or poll gave; as long as any region */
    int *ready;  /* NEXT_CHOOSE's argument counts them */
    uint64_t steps, errors, step_limit;
    _Bool external_scheduler;
    Routine *routine;
    int findings, journal_mask;
    FindingInfo *finding;
    size_t journal_length;
    JournalEntry *journal;
} Port;

uint64_t arena_reserve(uint64_t size);
void arena_release(uint64_t base, uint64_t size);

Machine *machine_new(const Config *config, uint64_t arena, char *bytes, int *ready, uint64_t seed, _Bool check);
void machine_free(Machine *m);
Port *machine_port(Machine *m);
_Bool machine_map(Machine *m, uint64_t address, uint64_t size, _Bool zero, int tag);
void machine_unmap(Machine *m, int64_t site, uint64_t address);
RegionInfo machine_locate(Machine *m, uint64_t address);
_Bool machine_last_write(Machine *m, uint64_t address, AccessInfo *write);
Counters machine_counters(Machine *m);
void machine_tear(Machine *m, uint64_t address, uint64_t size);
void machine_lose(Machine *m, int device);
void machine_audit_rings(Machine *m);
void machine_audit_completions(Machine *m);

int machine_run(Machine *m);
int machine_step(Machine *m, int task, int variant);
int routine_pick(Routine *routine, const int *ready, int count);
void routine_drop(Routine *routine, int task); /* below all that have not dropped since */

_Bool host_read(Machine *m, int64_t site, uint64_t address, uint64_t length);
_Bool host_write(Machine *m, int64_t site, uint64_t address, const char *data, uint64_t length);
void host_join(Machine *m, Stream *stream);
void host_barrier(Machine *m, const int *devices, int count);

void queue_open_for_host(Machine *m, int device, int channel);
_Bool queue_info(Machine *m, int device, int channel, QueueInfo *info);
void queue_set_state(Machine *m, int device, int channel, int state);
uint32_t notify_value(Machine *m, int device, int id);

Stream *stream_new(Machine *m, int device, int index);
Core *stream_core(Stream *stream, int index);
Launch *launch_new(Stream *stream, int cores, int64_t site);
void launch_start(Launch *launch);
void launch_end(Launch *launch);

uint64_t core_ub(Core *c);
Counters core_counters(Core *c);
void core_inspect(Core *c, CoreInfo *info);
void core_audit_waits(Core *c);

/* Each takes effect, then lets the scheduler choose, and returns a NEXT_ value. */
int core_load(Core *c, int64_t site, int64_t address, int64_t length);
int core_store(Core *c, int64_t site, int64_t address, const char *data, int64_t length);
int core_atomic_add(Core *c, int64_t site, int64_t address, uint64_t value, int length);
int core_dcci(Core *c, int64_t site, int64_t address, int64_t length);
int core_dcci_all(Core *c, int64_t site);
int core_copy(Core *c, int64_t site, int64_t target, int64_t source, int64_t length, int64_t rows,
              int64_t target_stride, int64_t source_stride, _Bool flags);
int core_vector(Core *c, int64_t site, const char *spans, int64_t output_bytes, int64_t all_bytes);
int core_set_flag(Core *c, int64_t site, int event);
int core_wait_flag(Core *c, int64_t site, int event);
int core_sync(Core *c, int64_t site, int event);
int core_pipe_barrier(Core *c, int64_t site, int pipe);
int core_fence(Core *c, int64_t site);
int core_sync_all(Core *c, int64_t site);
int core_wait_notify(Core *c, int64_t site, int id);
int core_finish(Core *c);

/* A poll: begin, then wait until the present value satisfies, then accept the oldest one that does.
   Accepting age -1 gives the poll up. */
int core_poll_begin(Core *c, int64_t site, int64_t address, int64_t length);
void core_poll_exact(Core *c); /* no other value would do, so it must stay until it has been seen */
int core_poll_wait(Core *c);
int core_poll_ages(Core *c);
void core_poll_value(Core *c, int age); /* into the port's bytes */
int core_poll_accept(Core *c, int age);
/* All the rest of a poll for these bytes, which must last. While it has to wait, it returns minus the event. */
int core_poll_for(Core *c, const char *wanted);

/* For native kernels. */
enum { PEEK_UNREACHABLE = 1, PEEK_UNCACHEABLE = 2, PEEK_CACHED = 4 };
int core_peek(Core *c, int64_t address, int64_t length, char *out);
_Bool core_is_undefined(Core *c, int64_t address, int64_t length);
int core_poll_keep(Core *c, int age);
int core_fill(Core *c, int64_t site, int64_t target, int64_t length, int64_t rows, int64_t stride, uint64_t pattern);
