/* The choices of a scheduler in Python: what it is offered, what it has settled beforehand, and its answers. */

static void offer(int *offered, int count, int id)
{
    for (; count && offered[count - 1] > id; count--)
        offered[count] = offered[count - 1];
    offered[count] = id;
}

/* A step moves few tasks, so what was sorted for the last choice is nearly sorted for this one. */
static void sort_ready(Machine *m)
{
    Task **ready = m->ready.item;
    for (size_t index = 1; index < m->ready.count; index++) {
        Task *task = ready[index];
        size_t at = index;
        for (; at && ready[at - 1]->id > task->id; at--)
            (ready[at] = ready[at - 1])->position = at;
        (ready[at] = task)->position = at;
    }
}

/* Lists in the port the tasks that can move, in ascending order, and counts them. */
static int list_ready(Machine *m)
{
    sort_ready(m);
    int count = 0;
    EACH(task, m->ready)
        offer(m->port.ready, count++, (*task)->id);
    EACH(core, m->cores)
        if ((*core)->cache.dirty.count && !m->device[(*core)->device].lost)
            offer(m->port.ready, count++, (*core)->task[LANE_EVICT].id);
    return count;
}

/* From 0 to under 1. The same index always gives the same number. */
static double chance(const Routine *routine, uint64_t index)
{
    return (split_mix(routine->seed, index) >> 11) * 0x1p-53;
}

static bool is_eviction(int task)
{
    return task % LANES == LANE_EVICT;
}

/* Where two tasks share a place, the one that dropped earlier has its priority back. */
#define DROP_OF(routine, id) (routine)->drop[split_mix(0, id) % DROPS_REMEMBERED]

void routine_drop(Routine *routine, int task)
{
    DROP_OF(routine, task).task = task;
    DROP_OF(routine, task).step = routine->steps;
}

static double priority(const Routine *routine, int task)
{
    if (DROP_OF(routine, task).step && DROP_OF(routine, task).task == task)
        return -DROP_OF(routine, task).step;
    return routine->actor_weight * chance(routine, 2 * (task / LANES)) + chance(routine, 2 * task + 1);
}

static int highest(const Routine *routine, const int *ready, int count)
{
    int best = ready[0];
    double best_priority = -INFINITY;
    for (const int *task = ready; task < ready + count; task++) {
        double own = is_eviction(*task) ? -INFINITY : priority(routine, *task);
        if (own > best_priority)
            best = *task, best_priority = own;
    }
    return best;
}

static int at_random(const Routine *routine, const int *ready, int count)
{
    bool stays = chance(routine, 2 * routine->steps) < routine->odds_of_staying;
    int eligible = 0;
    for (const int *task = ready; task < ready + count; task++) {
        if (stays && *task == routine->latest)
            return *task;
        eligible += routine->evicts || !is_eviction(*task);
    }
    int left = eligible * chance(routine, 2 * routine->steps + 1);
    for (const int *task = ready; task < ready + count; task++)
        if ((routine->evicts || !is_eviction(*task)) && !left--)
            return *task;
    return ready[0];
}

static int routine_choice(const Routine *routine, const int *ready, int count)
{
    return (routine->ranked ? highest : at_random)(routine, ready, count);
}

static int routine_take(Routine *routine, int task)
{
    routine->steps++;
    return routine->latest = task;
}

int routine_pick(Routine *routine, const int *ready, int count)
{
    return count ? routine_take(routine, routine_choice(routine, ready, count)) : -1;
}

static Task *task_find(Machine *m, int id)
{
    EACH(task, m->ready)
        if ((*task)->id == id)
            return *task;
    EACH(core, m->cores)
        if ((*core)->task[LANE_EVICT].id == id)
            return &(*core)->task[LANE_EVICT];
    return NULL;
}

/* Python is also asked for a task that has variants. It makes the same pick, and draws one. */
static int step_as_told(Machine *m)
{
    Routine *routine = m->port.routine;
    int count = list_ready(m);
    if (routine && routine->steps + 1 < routine->ask_at) {
        Task *task = task_find(m, routine_choice(routine, m->port.ready, count));
        if (task_variants(m, task) == 1)
            return routine_take(routine, task->id), task_step(m, task, 0);
    }
    return NEXT(NEXT_CHOOSE, count);
}

/* With variant -1 it steps only if there is just one, and otherwise returns minus their number.
   It returns -1 for a task or a variant that does not exist. */
int machine_step(Machine *m, int id, int variant)
{
    Task *task = task_find(m, id);
    int variants = task ? MIN(task_variants(m, task), INT_MAX) : 0;
    if (variants > 1 && variant == -1)
        return -variants;
    if (variant < -1 || MAX(variant, 0) >= variants)
        return -1;
    int next = task_step(m, task, MAX(variant, 0));
    return next ? next : machine_run(m);
}
