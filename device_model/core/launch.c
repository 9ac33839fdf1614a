/* Streams, their cores, and the start and end of a launch. Each stream has cores of its own, so that two
   streams are never ordered by the accident of sharing one. */

Stream *stream_new(Machine *m, int device, int index)
{
    Stream *stream = pool_take(m, sizeof *stream);
    *stream = (Stream){m, device, index, .view = {.base = m->device[device].host.base}};
    return stream;
}

/* Cores are made in the order of their indices. */
Core *stream_core(Stream *stream, int index)
{
    Machine *m = stream->m;
    const Config *config = &m->config;
    Core *c = pool_take_zeroed(m, sizeof *c);
    c->m = m;
    c->stream = stream;
    c->device = stream->device;
    c->actor = actor_id(c->device, stream->index, index);
    c->view = actor_view(m);
    uint64_t ub = config->ubs_at + (stream->index * MEMBERS + index) * config->ub_stride;
    c->ub = region_new(m, REGION_UB, device_base(m, c->device) + ub, config->ub_bytes, c->actor, false);
    for (int lane = LANE_S; lane <= LANE_EVICT; lane++)
        task_init(&c->task[lane], c->actor, lane, c, NULL);
    for (Pipe *pipe = c->pipe; pipe < c->pipe + PIPES; pipe++)
        pipe->start = pipe->done = pipe->barrier = c->view;
    PUSH(m, stream->cores, c);
    PUSH(m, m->cores, c);
    return c;
}

/* A launch follows what the host had done when it was queued, not when it starts. */
Launch *launch_new(Stream *stream, int cores, int64_t site)
{
    Machine *m = stream->m;
    Launch *launch = pool_take(m, sizeof *launch);
    Op *queued = host_op(m, OP_LAUNCH, site, stream->device);
    queued->info.detail = stream->index;
    *launch = (Launch){stream, .meeting = {.base = stream->view.base}, .cores = cores, .site = site,
                       .serial = queued->info.serial};
    view_copy(&launch->view, &queued->view);
    journal_issued(m, queued);
    op_release(m, queued);
    return launch;
}

void launch_start(Launch *launch)
{
    Stream *stream = launch->stream;
    Machine *m = stream->m;
    stream->running = launch;
    view_join(m, &stream->view, &launch->view);
    /* Raised once here, so that all the cores share one clock. */
    clock_raise(m, &stream->view.clock, stream->view.base, stream->view.local);
    clock_make_origin(stream->view.clock);
    for (int index = 0; index < launch->cores; index++) {
        Core *c = stream->cores.item[index];
        view_join(m, &c->view, &stream->view);
        if (m->config.invalidate_at_kernel_start)
            cache_flush_lines(c, false);
        c->active = true;
        c->sighting = (Sighting){0};
        Op *start = core_op(c, OP_START, launch->site, LANE_S);
        start->info.trigger = launch->serial;
        c->ub->launched_at = start->issued.tick;
        journal_issued(m, start);
        op_release(m, start);
        core_update(c);
    }
}

/* Call with the pipes joined. */
static void core_retire(Core *c)
{
    Machine *m = c->m;
    Launch *launch = c->stream->running;
    c->active = c->arrived = c->polling = c->spin.parked = false;
    if (m->config.flush_at_kernel_end)
        cache_flush_lines(c, true);
    cache_complete_flushes(c);
    core_land_remote_writes(c);
    view_join(m, &c->stream->view, &c->view);
    if (++launch->finished == launch->cores)
        PUSH(m, m->ended, c->stream);
}

/* Also gives up a launch that has not finished, or not started. */
void launch_end(Launch *launch)
{
    Stream *stream = launch->stream;
    Machine *m = stream->m;
    for (int index = 0; stream->running == launch && index < launch->cores; index++) {
        Core *c = stream->cores.item[index];
        if (!c->active)
            continue;
        pipes_discard(c);
        op_assign(m, &c->waiting, NULL);
        if (c->poll)
            journal_issued(m, c->poll); /* a poll is otherwise journaled only when it succeeds */
        op_assign(m, &c->poll, NULL);
        c->spin.idle_passes = 0; /* it has not given up */
        spin_forget(c);
        core_join_pipes(c);
        core_retire(c);
        core_update(c);
    }
    if (stream->running == launch)
        stream->running = NULL;
    for (size_t index = m->ended.count; index--;)
        if (m->ended.item[index] == stream)
            m->ended.item[index] = m->ended.item[--m->ended.count];
    m->running = NULL;
    view_drop(m, &launch->view);
    view_drop(m, &launch->meeting);
    pool_give(m, launch, sizeof *launch);
}
