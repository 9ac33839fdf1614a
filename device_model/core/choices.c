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

/* Lists in the port the tasks that can move, in ascending order. */
static int offer_choice(Machine *m)
{
    sort_ready(m);
    int count = 0;
    EACH(task, m->ready)
        offer(m->port.ready, count++, (*task)->id);
    EACH(core, m->cores)
        if ((*core)->cache.dirty.count && !m->device[(*core)->device].lost)
            offer(m->port.ready, count++, (*core)->task[LANE_EVICT].id);
    return NEXT(NEXT_CHOOSE, count);
}

static int rank_index(const Ranking *ranking, int task)
{
    int index = 0;
    while (index < ranking->count && ranking->rank[index].task != task)
        index++;
    return index;
}

/* A task that finds no room stays unranked, and so is always asked about. */
void ranking_set(Ranking *ranking, int task, double priority)
{
    int index = rank_index(ranking, task);
    if (index == MOST_RANKS)
        return;
    ranking->rank[index] = (Rank){task, priority};
    ranking->count = MAX(ranking->count, index + 1);
}

/* The first ready task of highest priority, or NULL if one has none yet. Evictions take no part. */
static Task *best_ranked(Machine *m, const Ranking *ranking)
{
    Task *best = NULL;
    double highest = 0;
    EACH(ready, m->ready) {
        Task *task = *ready;
        bool hinted = task->rank_hint < ranking->count && ranking->rank[task->rank_hint].task == task->id;
        if (!hinted && (task->rank_hint = rank_index(ranking, task->id)) == ranking->count)
            return NULL;
        double priority = ranking->rank[task->rank_hint].priority;
        if (!best || priority > highest || (priority == highest && task->id < best->id))
            best = task, highest = priority;
    }
    return best;
}

static int step_as_told(Machine *m)
{
    Ranking *ranking = m->port.ranking;
    Task *task = ranking && ranking->steps + 1 < ranking->ask_at ? best_ranked(m, ranking) : NULL;
    if (!task)
        return offer_choice(m);
    if (task_variants(m, task) > 1) {
        m->port.ready[0] = task->id;
        return NEXT(NEXT_CHOOSE, 1);
    }
    ranking->steps++;
    return task_step(m, task, 0);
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
