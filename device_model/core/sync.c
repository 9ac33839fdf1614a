/* A core's synchronisation: events, barriers, fences, and what ends each wait. */

static void core_join_pipes(Core *c)
{
    for (int index = LANE_V; index < PIPES; index++) {
        view_join(c->m, &c->view, &c->pipe[index].start);
        view_join(c->m, &c->view, &c->pipe[index].done);
    }
    c->view.local[LANE_UB_STORE] = c->ub_stores;
    if (c->m->config.barrier_completes_flush)
        cache_complete_flushes(c);
}

static void core_land_remote_writes(Core *c)
{
    c->view.local[LANE_REMOTE] = c->view.local[LANE_MTE3];
}

static bool try_fence(Core *c)
{
    for (int index = LANE_MTE2; index < PIPES; index++)
        if (c->pipe[index].barriers)
            return false;
    for (int index = LANE_MTE2; index < PIPES; index++)
        view_join(c->m, &c->view, &c->pipe[index].barrier);
    c->view.local[LANE_UB_STORE] = c->ub_stores;
    cache_complete_flushes(c);
    core_land_remote_writes(c);
    return true;
}

static void stop_waiting(Core *c)
{
    op_assign(c->m, &c->waiting, NULL);
    task_set_ready(c->m, &c->task[LANE_S], c->active && !c->spin.parked);
}

/* The last core to arrive releases all, itself included. */
static void arrive(Core *c)
{
    Machine *m = c->m;
    Launch *launch = c->stream->running;
    c->arrived = true;
    view_join(m, &launch->meeting, &c->view);
    if (++launch->arrived < launch->cores)
        return;
    launch->arrived = 0;
    for (int index = 0; index < launch->cores; index++) {
        Core *member = c->stream->cores.item[index];
        member->arrived = false;
        view_join(m, &member->view, &launch->meeting);
        stop_waiting(member);
    }
}

static bool try_drain(Core *c)
{
    if (!pipes_idle(c))
        return false;
    core_join_pipes(c);
    return true;
}

static bool wait_is_over(Core *c, Op *op)
{
    switch (op->info.kind) {
    case OP_WAIT_FLAG:
        return event_take(c, op->info.detail, &c->view);
    case OP_PIPE_BARRIER:
        return try_drain(c);
    case OP_FENCE:
        return try_fence(c);
    case OP_COPY_OUT:
        if (c->pipe[LANE_MTE3].backlog)
            return false;
        view_join(c->m, &c->view, &c->pipe[LANE_MTE3].done);
        return true;
    case OP_POLL:
        return false; /* a write to its bytes ends it */
    case OP_WAIT_NOTIFY:
        if (!notify_ready(c->m, c->device, op))
            return false;
        notify_take(c->m, c->device, op, &c->view);
        return true;
    case OP_SYNC_ALL:
        if (!c->arrived && try_drain(c))
            arrive(c);
        return false;
    default:
        if (!try_drain(c))
            return false;
        audit_events(c);
        core_retire(c);
        return true;
    }
}

static void core_update(Core *c)
{
    if (c->waiting && wait_is_over(c, c->waiting))
        op_assign(c->m, &c->waiting, NULL);
    task_set_ready(c->m, &c->task[LANE_S], c->active && !c->waiting && !c->spin.parked);
}

static int block_on(Core *c, int kind, int64_t site, int detail)
{
    Op *op = core_op(c, kind, site, LANE_S);
    op->info.detail = detail;
    c->waiting = op_hold(op);
    c->polling = false;
    return conclude(c, op);
}

/* Some reports say that the hardware tells events apart only by source pipe and id. */
static void check_event_alias(Core *c, Op *set)
{
    int event = set->info.detail, first = event - EVENT_TARGET(event) * EVENT_IDS;
    for (int other = first; other < first + PIPES * EVENT_IDS; other += EVENT_IDS)
        if (other != event && c->event[other].sets > c->event[other].waits)
            report(c->m, CAUSE_EVENT_ALIAS, SEVERITY_WARNING, c->event[other].last_set, set, (Span){0});
}

static Op *issue_set(Core *c, int64_t site, int event)
{
    int pipe = EVENT_SOURCE(event);
    Op *op = core_op(c, OP_SET_FLAG, site, pipe);
    op->info.detail = event;
    if (c->m->config.event_ids_shared && c->m->config.check)
        check_event_alias(c, op);
    c->event[event].sets++;
    op_assign(c->m, &c->event[event].last_set, op);
    if (pipe == LANE_S) {
        op->view.local[LANE_UB_STORE] = c->ub_stores;
        list_append(&c->event[event].fired, op_hold(op));
        pipes_advance(c);
    } else {
        pipe_issue(c, pipe, op);
    }
    return op;
}

int core_set_flag(Core *c, int64_t site, int event)
{
    REQUIRE_RUNNING(c);
    return conclude(c, issue_set(c, site, event));
}

int core_wait_flag(Core *c, int64_t site, int event)
{
    REQUIRE_RUNNING(c);
    int pipe = EVENT_TARGET(event);
    c->event[event].waits++;
    c->counters.events++;
    if (pipe == LANE_S)
        return block_on(c, OP_WAIT_FLAG, site, event);
    Op *op = core_op(c, OP_WAIT_FLAG, site, pipe);
    op->info.detail = event;
    c->polling = false;
    pipe_issue(c, pipe, op);
    return conclude(c, op);
}

int core_sync(Core *c, int64_t site, int event)
{
    REQUIRE_RUNNING(c);
    Op *set = issue_set(c, site, event);
    journal_issued(c->m, set);
    op_release(c->m, set);
    return core_wait_flag(c, site, event);
}

int core_pipe_barrier(Core *c, int64_t site, int pipe)
{
    REQUIRE_RUNNING(c);
    if (pipe == PIPE_ALL)
        return block_on(c, OP_PIPE_BARRIER, site, pipe);
    Op *op = core_op(c, OP_PIPE_BARRIER, site, pipe);
    op->info.detail = pipe;
    if (pipe != LANE_S)
        pipe_issue(c, pipe, op);
    return conclude(c, op);
}

int core_fence(Core *c, int64_t site)
{
    REQUIRE_RUNNING(c);
    return block_on(c, OP_FENCE, site, 0);
}

int core_sync_all(Core *c, int64_t site)
{
    REQUIRE_RUNNING(c);
    spin_note_progress(c);
    return block_on(c, OP_SYNC_ALL, site, 0);
}

int core_wait_notify(Core *c, int64_t site, int id)
{
    REQUIRE_RUNNING(c);
    return block_on(c, OP_WAIT_NOTIFY, site, id);
}

int core_finish(Core *c)
{
    REQUIRE_RUNNING(c);
    spin_note_progress(c);
    return block_on(c, OP_FINISH, c->stream->running->site, 0);
}

/* A set that nobody awaited stays set, and lets a wait of the next launch pass too early. */
static void audit_events(Core *c)
{
    for (Event *event = c->event; event < c->event + EVENTS; event++) {
        if (event->last_set && event->sets > event->waits && c->m->config.check)
            report_error(c->m, CAUSE_EVENT_LEFT_SET, event->last_set, (Span){0}, event->sets, event->waits);
        if (event->last_set)
            op_assign(c->m, &event->last_set, NULL);
        event->sets -= event->waits;
        event->waits = 0;
    }
}

static Op *blocked_wait(Core *c, int pipe)
{
    return pipe == LANE_S ? c->waiting : c->pipe[pipe].queued.head;
}

/* At a hang: waits that no set was issued for. A core that is held up elsewhere might yet issue one. */
void core_audit_waits(Core *c)
{
    if (!c->waiting || c->waiting->info.kind == OP_POLL || c->arrived)
        return;
    if (c->waiting->info.kind == OP_WAIT_NOTIFY)
        notify_audit(c->m, c->device, c->waiting);
    for (int pipe = LANE_S; pipe < PIPES; pipe++) {
        Op *wait = blocked_wait(c, pipe);
        Event *event = wait && wait->info.kind == OP_WAIT_FLAG ? &c->event[wait->info.detail] : NULL;
        if (event && event->waits > event->sets)
            report_error(c->m, CAUSE_EVENT_NEVER_SET, wait, (Span){0}, event->sets, event->waits);
    }
}

void core_inspect(Core *c, CoreInfo *info)
{
    *info = (CoreInfo){.spinning = c->spin.parked && !c->waiting};
    for (int pipe = LANE_S; pipe < PIPES; pipe++)
        if (blocked_wait(c, pipe))
            info->waiting[pipe] = blocked_wait(c, pipe)->info;
    if (info->spinning)
        info->waiting[LANE_S] = c->spin.anchor->info;
}
