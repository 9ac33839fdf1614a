/* A submission queue's front half: ring slots, the doorbell, and fetching entries. */

static Queue *queue_open(Machine *m, int device, int channel)
{
    const Config *config = &m->config;
    if (m->device[device].queue[channel])
        return m->device[device].queue[channel];
    Queue *q = m->device[device].queue[channel] = pool_take_zeroed(m, sizeof *q);
    uint64_t base = device_base(m, device), depth = config->sq_depth;
    q->actor = actor_id(device, QUEUE_STREAM, channel);
    q->device = device;
    q->channel = channel;
    q->fetching = q->executing = q->done_for_host = actor_view(m);
    q->registers =
        region_new(m, REGION_REGISTERS, base + config->registers_at + channel * BLOCK_BYTES, LINE_BYTES, channel, true);
    q->ring = region_new(m, REGION_RING, base + config->rings_at + channel * config->ring_stride, depth * SQE_BYTES,
                         channel, false);
    q->cq = region_new(m, REGION_CQ, base + config->cqs_at + channel * config->cq_stride, depth * config->cqe_bytes,
                       channel, true);
    q->registers->queue = q->ring->queue = q;
    for (int lane = 0; lane < 2; lane++)
        task_init(&q->task[lane], q->actor, lane, NULL, q);
    PUSH(m, m->queues, q);
    return q;
}

static Slot *queue_slot(Machine *m, Queue *q, uint64_t index)
{
    while (q->slots.count <= index)
        PUSH(m, q->slots, (Slot){0});
    return &q->slots.item[index];
}

static Span slot_span(const Queue *q, uint64_t index)
{
    return span_of(q->ring->info.base + index * SQE_BYTES, SQE_BYTES);
}

static void queue_update(Machine *m, Queue *q)
{
    bool running = q->state == QUEUE_RUNNING || q->state == QUEUE_FAILING;
    task_set_ready(m, &q->task[LANE_FETCH], running && q->fetched < q->published);
    task_set_ready(m, &q->task[LANE_EXECUTE], running && q->entries.head && !engine_blocked(m, q));
}

/* `bytes` is given for a store that is still in a cache. Zeroing a slot does not fill it. */
static void ring_written(Machine *m, Op *op, Region *ring, Span span, const uint8_t *bytes)
{
    Queue *q = ring->queue;
    Range range = span_hull(span);
    for (uint64_t address = range.low, end; address < range.high; address = end) {
        end = MIN(ALIGN_DOWN(address, SQE_BYTES) + SQE_BYTES, range.high);
        if (all_bytes_are(bytes ? bytes : AT(address), end - address, 0))
            continue;
        Slot *slot = queue_slot(m, q, (address - ring->info.base) / SQE_BYTES);
        q->filled += !slot->filled;
        slot->filled = true;
        op_assign(m, &slot->fill, op);
    }
}

static bool is_host(const Op *op)
{
    return op->info.actor / MEMBERS % STREAMS == HOST_STREAM;
}

/* A store through a raw pointer leaves no history. It counts as made by whoever rings the doorbell. */
static void adopt_raw_entry(Machine *m, Queue *q, uint64_t index, Op *doorbell)
{
    Op *fill = op_new(m, doorbell->info.kind, doorbell->info.actor, doorbell->info.site, &doorbell->view, LANE_S);
    fill->info.target = slot_span(q, index);
    record_write(m, fill, q->ring, fill->info.target);
    op_assign(m, &queue_slot(m, q, index)->fill, fill);
    op_release(m, fill);
}

static void publish(Machine *m, Queue *q, uint64_t index, Op *doorbell)
{
    Slot *slot = queue_slot(m, q, index);
    Span span = slot_span(q, index);
    if (slot->filled)
        q->filled--;
    else if (!all_bytes_are(AT(span.address), SQE_BYTES, 0) && (is_host(doorbell) || !slot->fill))
        adopt_raw_entry(m, q, index, doorbell);
    else if (m->config.check && !is_host(doorbell))
        report_error(m, CAUSE_DOORBELL_UNFILLED, doorbell, span, 0, index);
    slot->filled = false;
    op_assign(m, &slot->doorbell, doorbell);
}

/* Judged by what the ringer knows to be consumed, so that a quick engine does not hide an overrun. */
static void check_doorbell(Machine *m, Queue *q, Op *doorbell, uint64_t added)
{
    uint64_t depth = m->config.sq_depth;
    uint64_t known =
        is_host(doorbell) ? q->consumed : (uint64_t)view_tick(&doorbell->view, q->executing.base + LANE_EXECUTE);
    Span place = slot_span(q, q->tail);
    if (q->filled == depth && !is_host(doorbell) &&
        view_knows(&doorbell->view, queue_slot(m, q, (q->tail + depth - 1) % depth)->fill->issued))
        report_error(m, CAUSE_RING_ALIASED, doorbell, place, depth, added);
    else if (added && q->published + added >= known + depth)
        report_error(m, CAUSE_RING_OVERRUN, doorbell, place, depth, q->published + added - known);
    else if (!added)
        EACH(slot, q->slots)
            if (slot->filled && slot != &q->slots.item[q->tail] && !is_host(slot->fill) &&
                view_knows(&doorbell->view, slot->fill->issued))
                with_numbers(report(m, CAUSE_DOORBELL_EMPTY, SEVERITY_ERROR, slot->fill, doorbell,
                                    slot_span(q, slot - q->slots.item)),
                             0, q->tail);
}

static uint32_t *doorbell_register(Machine *m, int device, int channel)
{
    return (uint32_t *)AT(device_base(m, device) + m->config.registers_at + channel * BLOCK_BYTES +
                          m->config.doorbell_offset);
}

/* A write that is not a valid doorbell has no effect. */
static void registers_restore(Machine *m, Queue *q)
{
    uint8_t *registers = memset(AT(q->registers->info.base), 0, q->registers->info.size);
    *(uint32_t *)(registers + m->config.doorbell_offset) = q->tail;
    *(uint32_t *)(registers + m->config.head_offset) = q->consumed % m->config.sq_depth;
}

static void registers_written(Machine *m, Op *op, Queue *q, Span span)
{
    uint32_t *doorbell = doorbell_register(m, q->device, q->channel), depth = m->config.sq_depth;
    uint64_t offset = span.address - q->registers->info.base;
    if (span.address != (uintptr_t)doorbell || span.length * span.rows != sizeof *doorbell) {
        report_error(m, CAUSE_DOORBELL_OFFSET, op, span, m->config.doorbell_offset, offset);
        registers_restore(m, q);
        return;
    }
    if (*doorbell >= depth) {
        report_error(m, CAUSE_DOORBELL_VALUE, op, span, depth, *doorbell);
        registers_restore(m, q);
        return;
    }
    uint64_t added = (*doorbell + depth - q->tail) % depth;
    if (m->config.check)
        check_doorbell(m, q, op, added);
    for (uint64_t count = 0; count < added; count++)
        publish(m, q, (q->tail + count) % depth, op);
    q->tail = *doorbell;
    q->published += added;
    /* The engine only compares head and tail, so a lap that it has not fetched is lost. */
    if (q->published - q->fetched >= depth)
        q->published -= depth;
    m->engine_counters.doorbells++;
    queue_update(m, q);
}

static void ring_raw_doorbell(Machine *m, int device, int channel, uint32_t *written)
{
    Op *op = host_op(m, OP_HOST_WRITE, 0, device);
    op->info.target = span_of((uintptr_t)written, sizeof *written);
    /* Nothing tells who made the store, so it is taken to follow all that the device's cores have done. */
    EACH(core, m->cores)
        if ((*core)->device == device)
            view_join(m, &op->view, &(*core)->view);
    journal_issued(m, op);
    registers_written(m, op, queue_open(m, device, channel), op->info.target);
    op_release(m, op);
}

/* Finds doorbells rung through a raw pointer, at this generation's offset or the other's. */
static bool doorbells_scan(Machine *m)
{
    bool rung = false;
    for (int device = 0; device < m->config.devices; device++)
        for (int channel = 0; channel < m->config.channels; channel++) {
            Queue *q = m->device[device].queue[channel];
            uint32_t *doorbell = doorbell_register(m, device, channel);
            uint32_t *word = (uint32_t *)AT(ALIGN_DOWN((uintptr_t)doorbell, BLOCK_BYTES));
            for (uint32_t *end = word + m->config.head_offset / sizeof *word; word < end; word++) {
                if (*word == (word == doorbell && q ? q->tail : 0))
                    continue;
                ring_raw_doorbell(m, device, channel, word);
                rung = true;
            }
        }
    return rung;
}

static void queue_fetch(Machine *m, Queue *q)
{
    uint64_t index = q->fetched++ % m->config.sq_depth;
    Slot *slot = queue_slot(m, q, index);
    Op *doorbell = slot->doorbell;
    view_join(m, &q->fetching, &doorbell->view);
    q->fetching.local[LANE_FETCH] = q->fetched;
    Op *fetch = op_new(m, OP_FETCH, q->actor, doorbell->info.site, &q->fetching, LANE_FETCH);
    Span span = fetch->info.source = slot_span(q, index);
    memcpy(fetch->info.bytes, AT(span.address), SQE_BYTES);
    fetch->info.detail = index;
    fetch->info.trigger = doorbell->info.serial;
    fetch->info.sighting = doorbell->info.sighting;
    fetch->issued = doorbell->issued;
    journal_issued(m, fetch);
    memory_read(m, fetch, q->ring, span);

    Op *entry =
        op_new(m, OP_SQE, q->actor, (slot->fill ? slot->fill : doorbell)->info.site, &q->fetching, LANE_EXECUTE);
    memcpy(entry->info.bytes, fetch->info.bytes, SQE_BYTES);
    entry->info.detail = index;
    entry->info.trigger = doorbell->info.serial;
    entry->info.sighting = doorbell->info.sighting;
    entry->issued = doorbell->issued;
    entry->done.tick = q->fetched;
    entry->by_host = is_host(doorbell);
    if (check_read(m, fetch, q->ring, span, NULL))
        check_fields_defined(m, q, entry, span.address);
    list_append(&q->entries, entry);
    if (!check_step_limit(m, entry))
        q->state = QUEUE_HALTED; /* entries can ring their own doorbell for ever */
    op_release(m, fetch);
    op_assign(m, &slot->doorbell, NULL);
    queue_update(m, q);
}

_Bool queue_info(Machine *m, int device, int channel, QueueInfo *info)
{
    Queue *q = m->device[device].queue[channel];
    if (q)
        *info = (QueueInfo){q->state, q->published, q->consumed, q->cqes,
                            q->entries.head ? q->entries.head->info : (OpInfo){0}};
    return q;
}

void queue_set_state(Machine *m, int device, int channel, int state)
{
    Queue *q = queue_open(m, device, channel);
    if (q->state != QUEUE_HALTED)
        q->state = state;
    queue_update(m, q);
}

/* Entries that a core filled and no doorbell announced. */
void machine_audit_rings(Machine *m)
{
    EACH(queue, m->queues) {
        Slot *slot = queue_slot(m, *queue, (*queue)->tail);
        if (m->config.check && slot->filled && !is_host(slot->fill) && !slot->fill->audited) {
            slot->fill->audited = true;
            report_error(m, CAUSE_UNPUBLISHED, slot->fill, slot_span(*queue, (*queue)->tail), 0, (*queue)->filled);
        }
    }
}

/* Writes whose end nobody has waited for. */
void machine_audit_completions(Machine *m)
{
    EACH(queue, m->queues) {
        Op *write = (*queue)->last_write;
        bool awaited = !write || !m->config.check || write->by_host || write->audited;
        for (int device = 0; device < m->config.devices && !awaited; device++)
            awaited = view_knows(&m->device[device].host, write->done);
        if (!awaited) {
            write->audited = true;
            report(m, CAUSE_UNAWAITED, SEVERITY_WARNING, NULL, write, write->info.target);
        }
    }
}

/* A ring that the host may write through a raw pointer must be known, to be cleaned at the end. */
void queue_open_for_host(Machine *m, int device, int channel)
{
    queue_open(m, device, channel);
}
