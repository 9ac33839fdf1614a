/* The model's internal types, and what its files call in each other. They build as one unit. */
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define AT(address) ((uint8_t *)(uintptr_t)(address))
#define ALIGN_DOWN(value, unit) ((value) & ~((uint64_t)(unit) - 1))
#define ALIGN_UP(value, unit) ALIGN_DOWN((value) + (unit) - 1, unit)
#define NEXT(what, argument) ((what) | (argument) << 3)

/* pool.c */
enum { POOL_GRAIN = 16, POOL_CLASSES = 129 };
typedef struct Chunk { struct Chunk *next, *previous; } Chunk;
typedef struct { void *free[POOL_CLASSES]; uint8_t *cursor, *end; size_t slab_bytes; Chunk *chunks; } Pool;
static void *pool_take(Machine *m, size_t size);
static void *pool_take_zeroed(Machine *m, size_t size);
static void pool_give(Machine *m, void *object, size_t size);
static void *pool_grow(Machine *m, void *array, size_t *room, size_t item_bytes);

#define VECTOR(type) struct { type *item; size_t count, room; }
#define PUSH(m, vector, value)                                                                \
    do {                                                                                      \
        if ((vector).count == (vector).room)                                                  \
            (vector).item = pool_grow(m, (vector).item, &(vector).room, sizeof *(vector).item); \
        (vector).item[(vector).count++] = (value);                                            \
    } while (0)
#define EACH(pointer, vector) \
    for (__typeof__((vector).item) pointer = (vector).item,             \
                                   pointer##_end = (vector).count ? pointer + (vector).count : pointer; \
         pointer != pointer##_end; pointer++)

/* clock.c */
typedef struct { uint32_t lane; int32_t tick; } Epoch;
typedef struct Clock Clock;
/* All that is ordered before some point: the owner's lanes in `local`, everyone else's in `clock`. */
typedef struct { int32_t local[LANES]; Clock *clock; uint32_t base; } View;
enum { COVERS_PER_DEVICE = 512, NEVER = INT32_MAX };
static bool view_knows(const View *view, Epoch epoch);
static int32_t view_tick(const View *view, uint32_t lane);
static void view_copy(View *fresh, const View *source);
static void view_drop(Machine *m, View *view);
static void view_join(Machine *m, View *view, const View *other);

/* op.c */
typedef struct { uint64_t low, high; } Range;
typedef struct Region Region;
typedef struct Op {
    /* What the checker asks of an old operation comes first, to share a line of the host's cache. */
    uint32_t references;
    Epoch issued, done; /* a cached store is done at its flush, and NEVER until then */
    int32_t flushed_at; /* the scalar tick of that flush */
    bool cached, atomic, landed, started, by_host, audited, exact;
    bool repeats;       /* it writes the bytes that were there */
    bool widening;      /* the bytes that a minimum transfer size adds to a write */
    bool seen_is_done;  /* whoever sees its write may conclude that all of it is over */
    struct Op *early_reader; /* a flag read that saw this store before its flush */
    struct Op *arrival;      /* a remote write that outlasts the copy which sent it */
    View view;               /* what is ordered before it */
    VECTOR(Range) remaining;
    VECTOR(Span) operands;
    Region *source, *target;
    struct Op *next;
    OpInfo info;
} Op;
typedef struct { Op *head, *tail; } OpList;
static Op *op_new(Machine *m, int kind, int actor, int64_t site, const View *view, int lane);
static Op *op_hold(Op *op);
static void op_release(Machine *m, Op *op);
static void op_assign(Machine *m, Op **slot, Op *op);
static void list_append(OpList *list, Op *op);
static Op *list_take(OpList *list);
static Span span_of(uint64_t address, uint64_t length);
static Range span_hull(Span span);
static bool ranges_meet(Range a, Range b);

/* shadow.c */
enum { MARK_READ, MARK_WRITE, MARK_ORIGIN, MARK_WITNESS, MARK_DIRTY, MARK_HOLD };
/* READ, WRITE: an access that later ones must follow. ORIGIN: an earlier write of the present value.
   WITNESS: a flag read at `by` saw `op` land here. DIRTY: a store still in a cache.
   HOLD: a write-back may restore these bytes from a cached copy. */
typedef struct { Op *op; Epoch by; int kind; } Mark;
/* What some bytes were until the step `moment`. */
typedef struct Past {
    uint32_t references, depth;
    struct Cell *cell;
    uint64_t moment;
    uint16_t offset, length;
    uint8_t bytes[];
} Past;
/* The history of some bytes. Cells never change, so equal histories share one. */
typedef struct Cell {
    uint32_t references, marks;
    bool undefined, polled;
    Op *write;
    Past *past;
    Mark mark[];
} Cell;
typedef struct { Cell *cell; uint32_t end; } Segment;
typedef struct { uint32_t references, segments; Segment segment[]; } Block;

enum { RECENT = 4 }; /* how many of its latest cells, blocks and verdicts a visit looks at again */
typedef struct { Cell *cell, *became; } Verdict;
typedef struct Access Access;
typedef Cell *CellRule(Access *a, Cell *cell, uint64_t address, uint32_t length);
typedef Block *BlockRule(Access *a, Block *block, uint64_t base, uint32_t low, uint32_t high);
struct Access {
    Machine *m;
    Op *op;
    const View *view;
    Region *region;
    CellRule *cell_rule;
    BlockRule *block_rule;  /* replaces the cell rule where more than the bytes accessed change */
    const View *filled;     /* when a load's line was fetched */
    Span span, incoming;    /* the bytes accessed and, if known, those being written */
    uint64_t before;        /* a flag read sees memory as it was before this moment; 0 is the present */
    bool went_back;         /* and it has counted an earlier write as the one seen */
    bool met_undefined;
    Range consulted;        /* the block's bytes on which the rule's outcome depends */
    bool unrepeatable;
    bool by_place;          /* the latest cell's outcome depends on its bytes or address */
    uint32_t verdicts;      /* how many it has left in the machine */
};
static void shadow_visit(Access *a, Span span);
static Block *block_rewrite(Access *a, CellRule *rule, Block *block, uint64_t base, uint32_t low, uint32_t high);
static void block_release(Machine *m, Block *block);
static Cell *shadow_cell(Region *region, uint64_t address, uint64_t *end);
static void draft_begin(Machine *m, const Cell *cell);
static Cell *draft_commit(Machine *m);
static Past *past_new(Machine *m, Cell *cell, const uint8_t *bytes, uint32_t offset, uint32_t length, uint32_t keep);
static void consult(Access *a, uint64_t address, uint32_t length);

/* memory.c */
enum { RECENT_REGIONS = 64 };
typedef struct Queue Queue;
struct Region {
    RegionInfo info;
    bool zeroed;
    int32_t launched_at; /* of a UB: its core's tick at the latest launch. What was written earlier is undefined */
    Block **shadow;
    Range touched;
    Queue *queue;
};
static uint64_t resolve(Machine *m, int device, uint64_t address);
static uint64_t device_base(Machine *m, int device);
static Region *region_new(Machine *m, int kind, uint64_t base, uint64_t size, int tag, bool zeroed);
static Region *region_find(Machine *m, uint64_t address);
static Region *region_of(Machine *m, Op *op, Span span, bool writes, Region *own_ub);
static uint8_t fresh_byte(const Region *region, uint64_t address);
static void memory_read(Machine *m, Op *op, Region *region, Span span);
static void memory_written(Machine *m, Op *op, Region *region, Span span);

/* checker.c */
static bool is_known(const Access *a, const View *view, const Cell *cell, const Op *op);
static bool check_read(Machine *m, Op *op, Region *region, Span span, const View *filled);
static void check_write(Machine *m, Op *op, Region *region, Span span, Span incoming);
static void check_cached_store(Machine *m, Op *op, Region *region);
static void check_line_hold(Machine *m, Op *op, Region *region, Span span, const View *filled);
static void record_write(Machine *m, Op *op, Region *region, Span span);

/* undefined.c */
static uint64_t undefined_bytes(Machine *m, Region *region, Span span);
static bool is_defined(const Region *region, const Cell *cell);
static bool looks_undefined(Region *region, const Cell *cell, const uint8_t *bytes, Span span);
static void check_defined(Machine *m, Op *reader, Region *region, Span span);
static void undefined_note(Machine *m, Region *region, Span source, Span target);
static void undefined_pass_on(Machine *m, Op *op, Region *target);

/* flags.c */
enum { FLAG_FLOORS = 64 };
static void flag_read(Core *c, Op *op, Span span, int age);
static int flag_oldest_age(Core *c, Op *op);
static void flag_value(Machine *m, Op *op, int age, uint8_t *out);

/* findings.c */
static FindingInfo *report(Machine *m, int cause, int severity, Op *first, Op *second, Span place);
static FindingInfo *report_error(Machine *m, int cause, Op *op, Span place, int64_t expected, int64_t found);
static bool check_step_limit(Machine *m, Op *op);
static void sample(FindingInfo *finding, const uint8_t *seen, const uint8_t *intended);
static AccessInfo describe(Op *op, Op *other, uint64_t address);
static void journal(Machine *m, int what, const Op *op, Span span, uint64_t other);

/* scheduler.c, choices.c */
typedef struct { int id, position; Core *core; Queue *queue; } Task;
static void task_init(Task *task, int actor, int lane, Core *core, Queue *queue);
static void task_set_ready(Machine *m, Task *task, bool ready);
static int core_yield(Core *c);
static int step_as_told(Machine *m);

/* transfer.c */
enum { WHOLE = 0, TORN_BYTES = 32 };
static uint64_t atomic_bytes(Machine *m, Range range);
static uint64_t units_in(Range range, uint64_t unit);
static void transfer_prepare(Machine *m, Op *op);
static uint64_t transfer_variants(Machine *m, Op *op);
static void transfer_land(Machine *m, Core *c, Op *op, uint64_t variant);
static void write_bytes(Machine *m, Op *op, Region *region, uint64_t address, const void *data, uint64_t length);

/* cache.c */
typedef struct { uint64_t mask; Op *op; } LineStore;
typedef struct Line {
    uint64_t address;
    Region *region;
    View filled;
    VECTOR(LineStore) stores; /* not yet flushed, whether or not an eviction has written them */
    bool dirty;
    size_t position, dirty_position;
    struct Line *next;
    uint8_t bytes[LINE_BYTES];
} Line;
typedef struct {
    VECTOR(Line *) lines;
    VECTOR(Line *) dirty;
    VECTOR(Line *) leaving; /* flushed, not yet landed */
    Line **bucket;
    size_t buckets;
    int32_t flushes;
} Cache;
static void cache_load(Core *c, Op *op, Region *region, uint8_t *out);
static void cache_store(Core *c, Op *op, Region *region, const uint8_t *data);
static void cache_flush(Core *c, Range range);
static void cache_flush_lines(Core *c, bool stored);
static void cache_land(Core *c, size_t index);
static void cache_land_range(Core *c, Range range);
static void cache_complete_flushes(Core *c);
static void cache_evict(Core *c, size_t index);

/* pipes.c */
enum { EVENTS = PIPES * PIPES * EVENT_IDS };
#define EVENT_SOURCE(event) ((event) / EVENT_IDS / PIPES)
#define EVENT_TARGET(event) ((event) / EVENT_IDS % PIPES)
typedef struct {
    OpList queued, started;
    View start, done, barrier;
    int32_t ticks;
    uint32_t barriers, backlog, in_flight;
} Pipe;
typedef struct { OpList fired; int64_t sets, waits; Op *last_set; } Event;
static void pipe_issue(Core *c, int pipe, Op *op);
static void pipes_advance(Core *c);
static bool pipes_idle(const Core *c);
static void pipes_discard(Core *c);
static bool event_take(Core *c, int event, View *view);
static uint64_t pipe_variants(Core *c, int pipe);
static Op *pipe_in_flight(Core *c, int pipe, uint64_t index);
static int pipe_step(Core *c, int pipe, uint64_t variant);
static int pipe_run(Core *c, int pipe, Op *op, uint64_t variant);

/* spin.c */
typedef struct { Range range; Core *core; } Watch;
typedef struct {
    Op *anchor;
    uint64_t since, patience, idle_passes;
    Range hull;
    bool watching, disturbed, parked, on_flags, on_data;
    struct { int64_t site; uint64_t address, count; int32_t tick; } ub_load;
    int watches;
    VECTOR(int) devices;
} Spin;
static void watch_add(Core *c, Region *region, Range range);
static void watch_clear(Core *c);
static void watchers_wake(Machine *m, Op *op, Region *region, Range range);
static void spin_note_read(Core *c, Op *op, Region *region);
static void spin_note_ub_load(Core *c, Op *op);
static void spin_disturb(Core *c);
static void spin_forget(Core *c);
static void spin_note_progress(Core *c);
static bool spinners_revive(Machine *m);

/* core.c, sync.c, launch.c */
struct Core {
    Machine *m;
    Stream *stream;
    int actor, device;
    View view;
    Region *ub;
    Task task[LANE_EVICT + 1];
    Pipe pipe[PIPES];
    Op *waiting, *poll;
    const char *wanted; /* by that poll, if only these bytes end it */
    bool active, arrived, polling;
    int32_t ub_stores; /* made so far; `view` counts only those that the pipes are sure to see */
    Cache cache;
    Spin spin;
    Sighting sighting;
    uint64_t flag_floor[FLAG_FLOORS];
    Counters counters;
    Event event[EVENTS];
};
struct Launch { Stream *stream; View view, meeting; int cores, arrived, finished; int64_t site; uint64_t serial; };
struct Stream { Machine *m; int device, index; View view; Launch *running; VECTOR(Core *) cores; };
static Op *core_op(Core *c, int kind, int64_t site, int lane);
static void core_update(Core *c);
static void core_join_pipes(Core *c);
static void core_land_remote_writes(Core *c);
static void core_retire(Core *c);
static void audit_events(Core *c);

/* queue.c, engine.c, notify.c, reduce.c */
typedef struct { Op *fill, *doorbell; bool filled; } Slot;
struct Queue {
    int actor, device, channel, state;
    Region *registers, *ring, *cq;
    Task task[2];
    View fetching, executing, done_for_host;
    uint64_t published, fetched, consumed, cqes;
    uint32_t tail, filled, last_task_id;
    VECTOR(Slot) slots;
    OpList entries;
    Op *last_write;
};
typedef struct {
    int id;
    uint32_t value;
    View view;
    uint64_t recorded_by;
    Op *record, *wait; /* of a one-bit notify: the latest record, and the latest wait that cleared it */
    bool record_too_early;
} Notify;
static Queue *queue_open(Machine *m, int device, int channel);
static void queue_update(Machine *m, Queue *q);
static void ring_written(Machine *m, Op *op, Region *ring, Span span, const uint8_t *bytes);
static void registers_written(Machine *m, Op *op, Queue *q, Span span);
static bool doorbells_scan(Machine *m);
static void queue_fetch(Machine *m, Queue *q);
static void check_fields_defined(Machine *m, Queue *q, Op *entry, uint64_t slot);
static bool engine_blocked(Machine *m, Queue *q);
static uint64_t engine_variants(Machine *m, Queue *q);
static void engine_step(Machine *m, Queue *q, uint64_t variant);
static void engine_produce(Op *op, Span source, Span target);
static void journal_notify(Machine *m, int what, int device, const Op *op);
static bool notify_ready(Machine *m, int device, const Op *wait);
static void notify_take(Machine *m, int device, Op *wait, View *view);
static void notify_record(Machine *m, int device, Op *record);
static void notify_audit(Machine *m, int device, const Op *wait);
static void reduce(int opcode, uint8_t *target, const uint8_t *source, uint64_t length);

/* machine.c */
typedef struct {
    VECTOR(Region *) regions;
    VECTOR(Watch) watches;
    VECTOR(Notify) notifies;
    Queue **queue;
    View host;
    bool lost;
} Device;
static View actor_view(Machine *m);
static int actor_id(int device, int stream, int index);
static Op *host_op(Machine *m, int kind, int64_t site, int device);

struct Machine {
    Config config;
    Port port;
    Pool pool;
    Device *device;
    Region *recent_region[RECENT_REGIONS];
    VECTOR(Core *) cores;
    VECTOR(Queue *) queues;
    uint32_t lanes;
    int32_t host_ticks;
    uint64_t serial, clock_ids;
    Range torn;
    Counters engine_counters;
    size_t finding_room, journal_room;

    VECTOR(Task *) ready;
    VECTOR(Stream *) ended;
    Core *running, *focus;
    int task;
    uint64_t seed, draws, burst, eagerness, idle_passes, idle_rounds;
    bool faulted;

    struct { bool undefined, polled; Op *write; Past *past; } draft;
    VECTOR(Mark) draft_marks;
    VECTOR(Cell *) new_cells;
    VECTOR(Block *) new_blocks, old_blocks;
    Verdict verdict[RECENT];
    VECTOR(Op *) seen;
    VECTOR(uint64_t) moments; /* by age, from 1 */
    VECTOR(Range) undefined;
    struct { uint64_t larger, smaller; } *covers;
    uint64_t cover_mask;
};
