/* The machine as a whole, and the host's accesses to it. */

static int actor_id(int device, int stream, int index)
{
    return (device * STREAMS + stream) * MEMBERS + index;
}

/* An empty view on lanes of its own. */
static View actor_view(Machine *m)
{
    m->lanes += LANES;
    return (View){.base = m->lanes - LANES};
}

Machine *machine_new(const Config *config, uint64_t arena, char *bytes, int *ready, uint64_t seed, _Bool check)
{
    Machine *m = calloc(1, sizeof *m);
    if (!m)
        return NULL;
    m->config = *config;
    m->config.arena = arena;
    m->config.check = check;
    m->port = (Port){bytes, ready, .step_limit = UINT64_MAX};
    m->seed = seed;
    m->device = pool_take_zeroed(m, config->devices * sizeof *m->device);
    m->cover_mask = (COVERS_PER_DEVICE << (32 - __builtin_clz(config->devices))) - 1;
    m->covers = pool_take_zeroed(m, (m->cover_mask + 1) * sizeof *m->covers);
    View host = actor_view(m);
    for (int index = 0; index < config->devices; index++) {
        m->device[index].host = host;
        m->device[index].queue = pool_take_zeroed(m, config->channels * sizeof(Queue *));
    }
    return m;
}

/* Leaves the channels' memory zero, as the next machine on this arena expects to find it. */
void machine_free(Machine *m)
{
    EACH(queue, m->queues) {
        region_zero((*queue)->ring, (*queue)->slots.count * SQE_BYTES);
        memset(AT((*queue)->cq->info.base), 0, MIN((*queue)->cqes * m->config.cqe_bytes, (*queue)->cq->info.size));
    }
    for (int device = 0; device < m->config.devices; device++)
        for (int channel = 0; channel < m->config.channels; channel++)
            memset(AT(device_base(m, device) + m->config.registers_at + channel * BLOCK_BYTES), 0, LINE_BYTES);
    while (m->pool.chunks)
        chunk_free(m, m->pool.chunks + 1);
    free(m);
}

Port *machine_port(Machine *m)
{
    return &m->port;
}

Counters machine_counters(Machine *m)
{
    Counters total = m->engine_counters;
    EACH(core, m->cores) {
        const Counters *counters = &(*core)->counters;
        total.polls += counters->polls;
        total.dmas += counters->dmas;
        total.events += counters->events;
        total.vectors += counters->vectors;
        total.dma_bytes += counters->dma_bytes;
    }
    return total;
}

void machine_tear(Machine *m, uint64_t address, uint64_t size)
{
    m->torn = (Range){ALIGN_DOWN(address, BLOCK_BYTES), ALIGN_UP(address + size, BLOCK_BYTES)};
}

/* The host's own accesses are in order everywhere. What it learns from a device stays with that device,
   as it would with one process per rank. */
static Op *host_op(Machine *m, int kind, int64_t site, int device)
{
    View *view = &m->device[device].host;
    view->local[LANE_S] = ++m->host_ticks;
    return op_new(m, kind, actor_id(device, HOST_STREAM, 0), site, view, LANE_S);
}

static _Bool host_access(Machine *m, int64_t site, Span span, const char *data)
{
    Op *op = host_op(m, data ? OP_HOST_WRITE : OP_HOST_READ, site, device_of(m, span.address));
    *(data ? &op->info.target : &op->info.source) = span;
    Region *region = region_of(m, op, span, data, NULL);
    journal_issued(m, op);
    if (region && data)
        write_bytes(m, op, region, span.address, data, span.length);
    else if (region && region->info.kind == REGION_HEAP && check_read(m, op, region, span, NULL))
        check_defined(m, op, region, span);
    if (region && !data)
        memory_read(m, op, region, span);
    op_release(m, op);
    return region;
}

_Bool host_read(Machine *m, int64_t site, uint64_t address, uint64_t length)
{
    return host_access(m, site, span_of(address, length), NULL);
}

_Bool host_write(Machine *m, int64_t site, uint64_t address, const char *data, uint64_t length)
{
    return host_access(m, site, span_of(address, length), data);
}

void host_join(Machine *m, Stream *stream)
{
    Op waited = {
        .info = {.kind = OP_LAUNCH, .actor = actor_id(stream->device, HOST_STREAM, 0), .detail = stream->index}};
    journal(m, JOURNAL_ENDED, &waited, (Span){0}, 0);
    view_join(m, &m->device[stream->device].host, &stream->view);
}

/* What the host has waited for on these devices is ordered before all that it does next, anywhere.
   Entries that the host rang itself are its to wait for, so an idle machine has finished them. */
void host_barrier(Machine *m, const int *devices, int count)
{
    View all = {.base = m->device[0].host.base};
    for (int index = 0; index < count; index++)
        view_join(m, &all, &m->device[devices[index]].host);
    EACH(queue, m->queues)
        view_join(m, &all, &(*queue)->done_for_host);
    for (int device = 0; device < m->config.devices; device++)
        view_join(m, &m->device[device].host, &all);
    view_drop(m, &all);
}
