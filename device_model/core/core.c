/* A core's data operations: scalar access, flushes, copies, vector work and polls. */

#define REFUSE(reason) NEXT(NEXT_REFUSED, reason)
#define REQUIRE(condition, reason) \
    do {                           \
        if (!(condition))          \
            return REFUSE(reason); \
    } while (0)
#define REQUIRE_RUNNING(c) REQUIRE((c) && (c)->m->running == (c) && !(c)->poll, REFUSED_NOT_RUNNING)

enum { SMALL_COPY_BYTES = 32 };

static Op *core_op(Core *c, int kind, int64_t site, int lane)
{
    c->view.local[LANE_S]++;
    Op *op = op_new(c->m, kind, c->actor, site, &c->view, lane);
    op->info.sighting = c->sighting;
    check_step_limit(c->m, op);
    return op;
}

static int conclude(Core *c, Op *op)
{
    journal_issued(c->m, op);
    op_release(c->m, op);
    core_update(c);
    return core_yield(c);
}

static Region *reach(Core *c, Op *op, Span *span, bool writes)
{
    span->address = resolve(c->m, c->device, span->address);
    Region *region = region_of(c->m, op, *span, writes, c->ub);
    c->m->faulted |= !region;
    return region;
}

static int refuse(Core *c, Op *op, int reason)
{
    op_release(c->m, op);
    return REFUSE(reason);
}

static void scalar_flag_read(Core *c, Op *op, int age)
{
    flag_read(c, op, op->info.source, age);
    view_join(c->m, &c->view, &op->view);
}

int core_load(Core *c, int64_t site, int64_t address, int64_t length)
{
    REQUIRE_RUNNING(c);
    REQUIRE(length > 0, REFUSED_SHAPE);
    Machine *m = c->m;
    Op *op = core_op(c, OP_LOAD, site, LANE_S);
    op->info.source = span_of(address, length);
    Region *region = op->source = reach(c, op, &op->info.source, false);
    if (!region)
        return conclude(c, op);
    Span span = op->info.source;
    uint8_t *out = (uint8_t *)m->port.bytes;
    op->info.flags = region->info.kind == REGION_REGISTERS;
    if (region != c->ub)
        spin_note_read(c, op, region);
    if (region == c->ub || region->info.kind == REGION_REGISTERS) {
        memcpy(out, AT(span.address), span.length);
        memory_read(m, op, region, span);
        if (op->info.flags) {
            int age = flag_oldest_age(c, op);
            if (age)
                flag_value(m, op, age, out);
            scalar_flag_read(c, op, age);
        } else {
            spin_note_ub_load(c, op);
            op->view.local[LANE_UB_STORE] = c->ub_stores;
            if (check_read(m, op, region, span, NULL))
                check_defined(m, op, region, span);
        }
    } else {
        cache_load(c, op, region, out);
    }
    return conclude(c, op);
}

int core_store(Core *c, int64_t site, int64_t address, const char *data, int64_t length)
{
    REQUIRE_RUNNING(c);
    REQUIRE(length > 0, REFUSED_SHAPE);
    bool to_ub = region_holds(c->ub, address);
    Op *op = core_op(c, OP_STORE, site, to_ub ? LANE_UB_STORE : LANE_S);
    if (to_ub)
        op->done.tick = op->view.local[LANE_UB_STORE] = ++c->ub_stores;
    op->info.target = span_of(address, length);
    Region *region = reach(c, op, &op->info.target, true);
    if (!region)
        return conclude(c, op);
    Range range = span_hull(op->info.target);
    if (to_ub || region->info.kind == REGION_REGISTERS) {
        write_bytes(c->m, op, region, range.low, data, length);
        return conclude(c, op);
    }
    for (uint64_t at = range.low;;) {
        uint64_t end = MIN(ALIGN_DOWN(at, LINE_BYTES) + LINE_BYTES, range.high);
        op->info.target = span_of(at, end - at);
        op->info.lane = LANE_FLUSH;
        cache_store(c, op, region, (const uint8_t *)data + (at - range.low));
        if ((at = end) == range.high)
            return conclude(c, op);
        journal_issued(c->m, op);
        op_release(c->m, op);
        op = core_op(c, OP_STORE, site, LANE_S);
    }
}

int core_atomic_add(Core *c, int64_t site, int64_t address, uint64_t value, int length)
{
    REQUIRE_RUNNING(c);
    REQUIRE(length > 0 && length <= (int)sizeof value && address % length == 0, REFUSED_ALIGNMENT);
    REQUIRE(!region_holds(c->ub, address), REFUSED_NEEDS_GM);
    Op *op = core_op(c, OP_ATOMIC_ADD, site, LANE_S);
    op->info.target = span_of(address, length);
    Region *region = reach(c, op, &op->info.target, true);
    if (region) {
        uint64_t sum = 0;
        if (c->m->config.check)
            check_defined(c->m, op, region, op->info.target);
        memcpy(&sum, AT(op->info.target.address), length);
        sum += value;
        op->atomic = true;
        write_bytes(c->m, op, region, op->info.target.address, &sum, length);
        if (value)
            spin_note_progress(c);
    }
    return conclude(c, op);
}

int core_dcci(Core *c, int64_t site, int64_t address, int64_t length)
{
    REQUIRE_RUNNING(c);
    REQUIRE(length >= 0, REFUSED_SHAPE);
    REQUIRE(!region_holds(c->ub, address), REFUSED_NEEDS_GM);
    Op *op = core_op(c, OP_DCCI, site, LANE_S);
    /* A flush works on lines, so it may run past the end of its buffer. */
    op->info.target = span_of(address, 1);
    if (length && reach(c, op, &op->info.target, true)) {
        op->info.target = span_of(op->info.target.address, length);
        cache_flush(c, span_hull(op->info.target));
    }
    return conclude(c, op);
}

int core_dcci_all(Core *c, int64_t site)
{
    REQUIRE_RUNNING(c);
    Op *op = core_op(c, OP_DCCI, site, LANE_S);
    cache_flush(c, (Range){0, UINT64_MAX});
    return conclude(c, op);
}

int core_copy(Core *c, int64_t site, int64_t target, int64_t source, int64_t length, int64_t rows,
              int64_t target_stride, int64_t source_stride, _Bool flags)
{
    REQUIRE_RUNNING(c);
    REQUIRE(length >= 0 && rows >= 0 && source_stride >= 0 && (rows < 2 || target_stride >= length), REFUSED_SHAPE);
    if (!length || !rows)
        return NEXT_CONTINUE;
    Machine *m = c->m;
    bool from_ub = region_holds(c->ub, resolve(m, c->device, source));
    bool to_ub = region_holds(c->ub, resolve(m, c->device, target));
    int pipe = !from_ub ? LANE_MTE2 : to_ub ? LANE_V : LANE_MTE3;
    Op *op = core_op(c, !from_ub ? OP_COPY_IN : to_ub ? OP_VECTOR : OP_COPY_OUT, site, pipe);
    op->info.source = (Span){source, length, rows > 1 ? source_stride : length, rows};
    op->info.target = (Span){target, length, rows > 1 ? target_stride : length, rows};
    op->info.flags = flags;
    if (!(op->source = reach(c, op, &op->info.source, false)) || !(op->target = reach(c, op, &op->info.target, true)))
        return conclude(c, op);
    if (!from_ub && !to_ub)
        return refuse(c, op, REFUSED_DIRECTION);
    if (flags && from_ub)
        return refuse(c, op, REFUSED_NEEDS_GM);
    if (pipe == LANE_V) {
        c->counters.vectors++;
    } else {
        c->counters.dmas++;
        c->counters.dma_bytes += length * rows;
    }
    c->counters.polls += flags && !c->polling;
    c->polling |= flags;
    if (pipe == LANE_MTE2)
        spin_note_read(c, op, op->source);
    else if (pipe == LANE_MTE3 && m->config.small_copy_sync && length * rows <= SMALL_COPY_BYTES)
        c->waiting = op_hold(op);
    pipe_issue(c, pipe, op);
    return conclude(c, op);
}

int core_vector(Core *c, int64_t site, const char *spans, int64_t output_bytes, int64_t all_bytes)
{
    REQUIRE_RUNNING(c);
    int outputs = output_bytes / sizeof(Span), count = all_bytes / sizeof(Span);
    Op *op = core_op(c, OP_VECTOR, site, LANE_V);
    op->info.detail = outputs;
    for (int index = 0; index < count; index++) {
        Span span;
        memcpy(&span, spans + index * sizeof span, sizeof span);
        if (!reach(c, op, &span, index < outputs))
            return conclude(c, op);
        PUSH(c->m, op->operands, span);
        *(index < outputs ? &op->info.target : &op->info.source) = span;
    }
    c->counters.vectors++;
    pipe_issue(c, LANE_V, op);
    return conclude(c, op);
}

int core_poll_begin(Core *c, int64_t site, int64_t address, int64_t length)
{
    REQUIRE_RUNNING(c);
    REQUIRE(length > 0, REFUSED_SHAPE);
    REQUIRE(!region_holds(c->ub, address), REFUSED_NEEDS_GM);
    Op *op = core_op(c, OP_POLL, site, LANE_S);
    op->info.source = span_of(address, length);
    if (!(op->source = reach(c, op, &op->info.source, false)))
        return conclude(c, op);
    c->counters.polls++;
    cache_land_range(c, span_hull(op->info.source));
    c->poll = op;
    c->wanted = NULL;
    return NEXT_CONTINUE;
}

void core_poll_exact(Core *c)
{
    c->poll->exact = true;
}

void core_poll_value(Core *c, int age)
{
    Span span = c->poll->info.source;
    memory_read(c->m, c->poll, c->poll->source, span);
    if (age)
        flag_value(c->m, c->poll, age, (uint8_t *)c->m->port.bytes);
    else
        memcpy(c->m->port.bytes, AT(span.address), span.length);
}

int core_poll_wait(Core *c)
{
    spin_forget(c);
    watch_add(c, c->poll->source, span_hull(c->poll->info.source));
    c->waiting = op_hold(c->poll);
    c->spin.parked = true;
    core_update(c);
    return core_yield(c);
}

int core_poll_ages(Core *c)
{
    return c->poll ? flag_ages(c, c->poll) : 0;
}

static void poll_acquire(Core *c, int age)
{
    Op *op = c->poll;
    c->poll = NULL;
    spin_note_read(c, op, op->source);
    scalar_flag_read(c, op, age);
    if (op->exact)
        check_read(c->m, op, op->source, op->info.source, NULL);
}

int core_poll_accept(Core *c, int age)
{
    Op *op = c->poll;
    if (age < 0) {
        op_assign(c->m, &c->poll, NULL);
        return NEXT_CONTINUE;
    }
    poll_acquire(c, age);
    return conclude(c, op);
}

int core_poll_for(Core *c, const char *wanted)
{
    c->wanted = wanted;
    for (;;) {
        memory_read(c->m, c->poll, c->poll->source, c->poll->info.source);
        if (holds_wanted(c))
            return core_poll_accept(c, 0);
        int next = core_poll_wait(c);
        if (next)
            return -next;
    }
}

uint64_t core_ub(Core *c)
{
    return c->ub->info.base;
}

Counters core_counters(Core *c)
{
    return c ? c->counters : (Counters){0};
}
