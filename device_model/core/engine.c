/* A queue's back half: it decodes the 64 bytes that were fetched, carries them out and reports the end. */

#define ENTRY(op, layout) ((const sqe_##layout##_t *)(op)->info.bytes)
#define JOINED(entry, field) ((uint64_t)(entry)->field##_high << 32 | (entry)->field##_low)
/* A field that both generations have, at different places. */
#define SDMA(m, op, field)                                                                                             \
    ((m)->config.generation == 1 ? ENTRY(op, rt_memcpy_v1)->field : ENTRY(op, rt_memcpy_v2)->field)
#define SDMA_ADDRESS(m, op, field) ((uint64_t)SDMA(m, op, field##_high) << 32 | SDMA(m, op, field##_low))
#define SDMA_OFFSET(m, field)                                                                                          \
    ((m)->config.generation == 1 ? offsetof(sqe_rt_memcpy_v1_t, field) : offsetof(sqe_rt_memcpy_v2_t, field))

_Static_assert((int)SQE_TYPE_V1_SDMA == SQE_TYPE_V2_SDMA && (int)SQE_TYPE_V1_WRITE_VALUE == SQE_TYPE_V2_WRITE_VALUE &&
                   (int)SQE_TYPE_V1_NOTIFY_RECORD == SQE_TYPE_V2_NOTIFY_RECORD &&
                   (int)SQE_TYPE_V1_NOTIFY_WAIT == SQE_TYPE_V2_NOTIFY_WAIT &&
                   offsetof(sqe_rt_memcpy_v1_t, opcode) == offsetof(sqe_rt_memcpy_v2_t, opcode) &&
                   offsetof(sqe_rt_write_value_v1_t, write_value_part0) ==
                       offsetof(sqe_rt_write_value_v2_t, write_value_part0),
               "the engine reads these through the v1 names on both generations");

static int entry_type(const Op *op)
{
    return ENTRY(op, rt_header_v1)->type;
}

static int entry_opcode(const Op *op)
{
    return ENTRY(op, rt_memcpy_v1)->opcode;
}

static bool is_cache_maintenance(const Op *op)
{
    return entry_opcode(op) >= SQE_CMO_OPCODE_PREFETCH && entry_opcode(op) <= SQE_CMO_OPCODE_FLUSH;
}

static void check_field_defined(Machine *m, Queue *q, Op *entry, uint64_t address)
{
    check_defined(m, entry, q->ring, span_of(address, sizeof(uint32_t)));
}

/* A fresh ring holds zeros, so a field that the driver forgot would otherwise pass for a real 0. */
static void check_fields_defined(Machine *m, Queue *q, Op *entry, uint64_t slot)
{
    if (entry_type(entry) == SQE_TYPE_V1_SDMA) {
        check_field_defined(m, q, entry, slot + SDMA_OFFSET(m, length));
        check_field_defined(m, q, entry, slot + SDMA_OFFSET(m, src_addr_low));
        if (!is_cache_maintenance(entry))
            check_field_defined(m, q, entry, slot + SDMA_OFFSET(m, dst_addr_low));
    }
}

static void write_cqe(Machine *m, Queue *q, Op *entry, Op *end, int error, int status)
{
    uint64_t depth = m->config.sq_depth;
    /* The first 16 bytes of a v2 CQE differ from these only in two flags, which stay 0. */
    union { sqe_cqe_v1_t fields; uint8_t bytes[LINE_BYTES]; } cqe = {.bytes = {0}};
    cqe.fields = (sqe_cqe_v1_t){.phase = q->cqes / depth % 2 == 0, .sq_id = q->channel, .error_bit = error != 0,
                                .sq_head = q->consumed % depth, .stream_id = ENTRY(entry, header_v1)->rt_streamid,
                                .task_id = ENTRY(entry, header_v1)->task_id, .error_code = error,
                                .sqe_type = entry_type(entry), .sq_sw_status = status};
    write_bytes(m, end, q->cq, q->cq->info.base + q->cqes++ % depth * m->config.cqe_bytes, cqe.bytes,
                m->config.cqe_bytes);
}

/* An entry that fails halts its queue with the head still on it. */
static void complete(Machine *m, Queue *q, int error, int status)
{
    Op *entry = error ? op_hold(q->entries.head) : list_take(&q->entries);
    view_join(m, &q->executing, &entry->view);
    if (error)
        q->state = QUEUE_HALTED;
    else
        q->executing.local[LANE_EXECUTE] = ++q->consumed;
    if (entry->by_host)
        view_join(m, &q->done_for_host, &q->executing);
    Op *end = op_new(m, OP_COMPLETION, q->actor, entry->info.site, &q->executing, LANE_EXECUTE);
    end->info.trigger = entry->info.serial;
    end->done = entry->done;
    journal(m, JOURNAL_ENDED, end, (Span){0}, 0);
    if (error || (m->config.generation == 1 ? ENTRY(entry, rt_header_v1)->wr_cqe : ENTRY(entry, rt_header_v2)->wr_cqe))
        write_cqe(m, q, entry, end, error, status);
    uint32_t head = q->consumed % m->config.sq_depth;
    if (!error)
        write_bytes(m, end, q->registers, q->registers->info.base + m->config.head_offset, &head, sizeof head);
    op_release(m, end);
    op_release(m, entry);
    queue_update(m, q);
}

/* Vendor drivers number entries by slot; numbers that simply count up are as good. */
static void check_task_id(Machine *m, Queue *q, Op *entry)
{
    uint16_t found = ENTRY(entry, header_v1)->task_id, expected = entry->info.detail;
    if (m->config.check && found != expected && (!q->consumed || found != (uint16_t)(q->last_task_id + 1)))
        with_numbers(report(m, CAUSE_TASK_ID, entry->by_host ? SEVERITY_WARNING : SEVERITY_ERROR, NULL, entry,
                            slot_span(q, entry->info.detail)), expected, found);
    q->last_task_id = found;
}

static void decode_operands(Machine *m, Queue *q, Op *op)
{
    if (entry_type(op) == SQE_TYPE_V1_WRITE_VALUE) {
        const sqe_rt_write_value_v1_t *entry = ENTRY(op, rt_write_value_v1);
        op->info.target = span_of(resolve(m, q->device, JOINED(entry, write_addr)), 1 << entry->awsize);
        return;
    }
    uint64_t length = SDMA(m, op, length);
    Span first = span_of(resolve(m, q->device, SDMA_ADDRESS(m, op, src_addr)), length);
    if (entry_opcode(op) == SQE_SDMA_OP_KIND_MEMSET) {
        op->info.target = first;
        return;
    }
    op->info.source = first;
    if (!is_cache_maintenance(op)) {
        op->info.target = span_of(resolve(m, q->device, SDMA_ADDRESS(m, op, dst_addr)), length);
        op->atomic = entry_opcode(op) != SQE_SDMA_OP_KIND_CPY;
    }
}

static bool on_lost_device(Machine *m, const Region *region)
{
    return region && m->device[region->info.device].lost;
}

/* Finds the entry's memory, or fails it. Memory can be freed or lost between two of its blocks. */
static bool find_operands(Machine *m, Queue *q, Op *op)
{
    Span slot = slot_span(q, op->info.detail);
    if ((op->info.source.length && !(op->source = region_of(m, op, op->info.source, false, NULL))) ||
        (op->info.target.length && !(op->target = region_of(m, op, op->info.target, true, NULL)))) {
        complete(m, q, SQE_CQE_ERROR_MASK_V1_EXCEPTION, 0);
    } else if (op->target && op->target->info.device != q->device && !m->config.sdma_remote_write) {
        report_error(m, CAUSE_REMOTE_WRITE, op, slot, 0, op->target->info.device);
        complete(m, q, SQE_CQE_ERROR_MASK_V1_EXCEPTION, 0);
    } else if (q->state == QUEUE_FAILING || on_lost_device(m, op->source) || on_lost_device(m, op->target)) {
        report(m, CAUSE_INJECTED_FAULT, SEVERITY_NOTE, NULL, op, slot);
        complete(m, q, SQE_CQE_ERROR_MASK_V1_EXCEPTION, SQE_SDMA_STATUS_LINK_ERROR);
    } else {
        return true;
    }
    return false;
}

static bool is_notify(const Op *op)
{
    return entry_type(op) == SQE_TYPE_V1_NOTIFY_RECORD || entry_type(op) == SQE_TYPE_V1_NOTIFY_WAIT;
}

/* The first step of an entry, which follows the end of the one before it. */
static bool begin(Machine *m, Queue *q, Op *op)
{
    op->started = true;
    view_join(m, &op->view, &q->executing);
    int rule = sqe_broken_rule(m->config.generation, op->info.bytes);
    if (rule < 0 && !is_notify(op))
        decode_operands(m, q, op);
    journal_issued(m, op);
    if (rule >= 0) {
        report_error(m, CAUSE_BROKEN_RULE, op, slot_span(q, op->info.detail), 0, rule);
        complete(m, q, SQE_CQE_ERROR_MASK_V1_SQE_ERROR, 0);
        return false;
    }
    check_task_id(m, q, op);
    if (m->config.check && overlaps_itself(op) && op->info.source.address != op->info.target.address)
        report_error(m, CAUSE_SELF_OVERLAP, op, op->info.target, 0, 0);
    transfer_prepare(m, op);
    m->engine_counters.sqes++;
    m->engine_counters.sdma_bytes += op->info.target.length;
    return true;
}

static bool engine_blocked(Machine *m, Queue *q)
{
    Op *op = q->entries.head;
    return op->started && entry_type(op) == SQE_TYPE_V1_NOTIFY_WAIT && !notify_ready(m, q->device, op);
}

/* How many ways the head entry can move. Nothing is reported yet: that is left to the step. */
static uint64_t engine_variants(Machine *m, Queue *q)
{
    Op *op = q->entries.head, trial = *op;
    if (op->started)
        return transfer_variants(m, op);
    if (sqe_broken_rule(m->config.generation, op->info.bytes) >= 0 || is_notify(op))
        return 1;
    decode_operands(m, q, &trial);
    trial.source = region_find(m, trial.info.source.address);
    trial.target = region_find(m, trial.info.target.address);
    return transfer_variants(m, &trial);
}

/* The results that are not a plain copy of memory. */
static void engine_produce(Op *op, Span source, Span target)
{
    uint8_t *out = AT(target.address);
    uint64_t offset = target.address - op->info.target.address;
    if (op->atomic) {
        reduce(entry_opcode(op), out, AT(source.address), target.length);
    } else if (entry_type(op) == SQE_TYPE_V1_WRITE_VALUE) {
        memcpy(out, op->info.bytes + offsetof(sqe_rt_write_value_v1_t, write_value_part0) + offset, target.length);
    } else {
        uint32_t pattern = ENTRY(op, rt_memcpy_v2)->dst_addr_low;
        repeat_pattern(out, target.length, (const uint8_t *)&pattern, sizeof pattern, offset);
    }
}

static void engine_step(Machine *m, Queue *q, uint64_t variant)
{
    Op *op = q->entries.head;
    if ((!op->started && !begin(m, q, op)) || !find_operands(m, q, op))
        return;
    if (entry_type(op) == SQE_TYPE_V1_NOTIFY_RECORD) {
        notify_record(m, q->device, op);
    } else if (entry_type(op) == SQE_TYPE_V1_NOTIFY_WAIT) {
        journal_notify(m, JOURNAL_READ, q->device, op);
        if (engine_blocked(m, q)) {
            queue_update(m, q);
            return;
        }
        notify_take(m, q->device, op, &op->view);
    } else if (op->target) {
        transfer_land(m, NULL, op, variant);
        if (!op->landed)
            return;
        op_assign(m, &q->last_write, op);
    }
    complete(m, q, 0, 0);
}
