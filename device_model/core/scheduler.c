/* Every choice is a task and a variant. Python may make them; otherwise the seeded walk below does. */

static void task_init(Task *task, int actor, int lane, Core *core, Queue *queue)
{
    *task = (Task){actor * LANES + lane, -1, core, queue};
}

static int task_device(const Task *task)
{
    return task->id / (LANES * MEMBERS * STREAMS);
}

static inline void task_set_ready(Machine *m, Task *task, bool ready)
{
    if (ready == (task->position >= 0))
        return;
    if (!ready) {
        Task *last = m->ready.item[--m->ready.count];
        m->ready.item[last->position = task->position] = last;
        task->position = -1;
    } else if (!m->device[task_device(task)].lost) {
        task->position = m->ready.count;
        PUSH(m, m->ready, task);
    }
}

void machine_lose(Machine *m, int device)
{
    m->device[device].lost = true;
    for (size_t index = m->ready.count; index--;)
        if (task_device(m->ready.item[index]) == device)
            task_set_ready(m, m->ready.item[index], false);
}

static uint64_t task_variants(Machine *m, const Task *task)
{
    int lane = task->id % LANES;
    if (task->queue)
        return lane == LANE_EXECUTE ? engine_variants(m, task->queue) : 1;
    Cache *cache = &task->core->cache;
    return lane == LANE_S       ? 1
           : lane == LANE_FLUSH ? cache->leaving.count
           : lane == LANE_EVICT ? cache->dirty.count : pipe_variants(task->core, lane);
}

static inline void step_begin(Machine *m, Task *task)
{
    m->port.steps++;
    m->task = task->id;
    m->running = NULL;
}

static int task_step(Machine *m, Task *task, uint64_t variant)
{
    int lane = task->id % LANES;
    Core *c = task->core;
    step_begin(m, task);
    if (task->queue && lane == LANE_FETCH)
        queue_fetch(m, task->queue);
    else if (task->queue)
        engine_step(m, task->queue, variant);
    else if (lane == LANE_FLUSH)
        cache_land(c, variant);
    else if (lane == LANE_EVICT)
        cache_evict(c, variant);
    else if (lane != LANE_S)
        return pipe_step(c, lane, variant);
    else
        return m->running = c, NEXT(NEXT_RESUME, c->actor);
    return NEXT_CONTINUE;
}

/* SplitMix64 (Steele, Lea and Flood, 2014). */
static inline uint64_t split_mix(uint64_t seed, uint64_t index)
{
    uint64_t bits = seed + index * 0x9E3779B97F4A7C15u;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return bits ^ bits >> 31;
}

static inline uint64_t draw(Machine *m, uint64_t bound)
{
    return (split_mix(m->seed, ++m->draws) >> 32) * bound >> 32;
}

/* The walk stays with one core and its pipes for a burst. Bursts start short, so that small tests
   interleave finely, and lengthen with the run, so that large ones keep their data in the host's cache. */
enum { STEPS_PER_BURST_STEP = 32, LONGEST_BURST = 2048, LONG_PIPE_BACKLOG = 256, REORDER_WINDOW = 8 };
enum { ONE_EVICTION_IN = 16, ONE_SPLIT_IN = 4, ONE_LATE_SPLIT_IN = 32, EARLY_STEPS = 4096 };

static Task *pick_in_focus(Machine *m, Core *c)
{
    Task *ready[LANE_EVICT];
    int count = 0;
    bool backed_up = false;
    if (c->cache.dirty.count && !draw(m, ONE_EVICTION_IN))
        return &c->task[LANE_EVICT];
    for (int lane = LANE_V; lane < LANE_EVICT; lane++)
        if (c->task[lane].position >= 0) {
            ready[count++] = &c->task[lane];
            backed_up |= lane < PIPES && c->pipe[lane].backlog > LONG_PIPE_BACKLOG;
        }
    if (c->task[LANE_S].position >= 0 && (!count || (!backed_up && draw(m, m->eagerness))))
        return &c->task[LANE_S];
    return count ? ready[draw(m, count)] : NULL;
}

static Task *pick(Machine *m)
{
    Task *task = m->burst && m->focus ? pick_in_focus(m, m->focus) : NULL;
    if (task) {
        m->burst--;
        return task;
    }
    task = m->ready.item[draw(m, m->ready.count)];
    m->focus = task->core;
    m->burst = draw(m, MIN((4 << draw(m, 4)) + m->port.steps / STEPS_PER_BURST_STEP, LONGEST_BURST));
    m->eagerness = 2 << draw(m, 4);
    return task;
}

static bool draws_split(Machine *m)
{
    return m->torn.high || !draw(m, m->port.steps < EARLY_STEPS ? ONE_SPLIT_IN : ONE_LATE_SPLIT_IN);
}

static int step_at_random(Machine *m, Task *task)
{
    int lane = task->id % LANES;
    Core *c = task->core;
    if (!c)
        return task_step(m, task, draws_split(m) ? draw(m, task_variants(m, task)) : WHOLE);
    if (lane != LANE_MTE2 && lane != LANE_MTE3)
        return task_step(m, task, lane > LANE_V ? draw(m, task_variants(m, task)) : 0);
    Op *op = pipe_in_flight(c, lane, draw(m, MIN(c->pipe[lane].in_flight, REORDER_WINDOW)));
    step_begin(m, task);
    return pipe_run(c, lane, op, draws_split(m) ? draw(m, transfer_variants(m, op)) : WHOLE);
}

enum { STEPS_BETWEEN_SIGNALS = 4096 };

/* Runs the hardware until Python has something to do. Evictions alone never count as progress. */
int machine_run(Machine *m)
{
    for (int steps = 0;; steps++) {
        m->running = NULL;
        if (steps == STEPS_BETWEEN_SIGNALS)
            return NEXT_RUN_AGAIN;
        if (m->faulted)
            return m->faulted = false, NEXT_FAULT;
        if (m->ended.count) {
            Stream *stream = m->ended.item[m->ended.count - 1];
            return NEXT(NEXT_LAUNCH_DONE, actor_id(stream->device, stream->index, 0));
        }
        if (!m->ready.count) {
            if (!spinners_revive(m) && !doorbells_scan(m))
                return NEXT_IDLE;
            continue;
        }
        int next = m->port.external_scheduler ? step_as_told(m) : step_at_random(m, pick(m));
        if (next)
            return next;
    }
}

static int core_yield(Core *c)
{
    int next = machine_run(c->m);
    return next == NEXT(NEXT_RESUME, c->actor) ? NEXT_CONTINUE : next;
}
