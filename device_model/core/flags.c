/* Declared flag reads. They never race. They learn what was ordered before the write that they saw,
   and the bytes which that write put in the same block. */

static const uint8_t *past_bytes(const Past *past, uint64_t address)
{
    return past->bytes + (address % BLOCK_BYTES - past->offset);
}

/* The reader could still have seen what a write replaced, unless that write is over for it. */
static bool could_be_missed(const Access *a, const Cell *cell)
{
    return cell->past && !is_known(a, a->view, cell, cell->write);
}

/* The oldest state that the reader could have seen and that gives the same bytes. */
static const Cell *oldest_alike(Access *a, const Cell *cell, uint64_t address, uint32_t length)
{
    const Cell *oldest = cell;
    for (; could_be_missed(a, cell); cell = cell->past->cell) {
        consult(a, address, length);
        if (!memcmp(past_bytes(cell->past, address), AT(address), length))
            oldest = cell->past->cell;
    }
    return oldest;
}

static void acquire(Access *a, Op *write)
{
    if (view_knows(a->view, write->done))
        return;
    View learnt = write->view;
    if (write->seen_is_done)
        learnt.local[write->done.lane % LANES] = write->done.tick;
    view_join(a->m, &a->op->view, &learnt);
    if (write->done.tick == NEVER && !write->early_reader && write->info.actor != a->op->info.actor)
        write->early_reader = op_hold(a->op);
}

static Cell *sight_rule(Access *a, Cell *cell, uint64_t address, uint32_t length)
{
    Machine *m = a->m;
    const Cell *seen = a->age ? cell : oldest_alike(a, cell, address, length);
    for (int age = 0; age < a->age; age++)
        seen = seen->past->cell;
    Op *write = seen->write;
    Sighting *sighting = &a->op->info.sighting;
    bool stale = is_known(a, a->view, seen, write);
    if (sighting->stale || !stale)
        *sighting = (Sighting){a->op->info.site, write ? write->info.site : 0, address,
                               write ? write->info.serial : 0, write ? write->info.actor : 0, stale};
    if (write) {
        journal(m, JOURNAL_SAW, a->op, span_of(address, length), write->info.serial);
        PUSH(m, m->seen, write);
        acquire(a, write);
        if (write->atomic)
            EACH_MARK(mark, seen)
                if (mark->kind == MARK_WRITE && mark->op->atomic)
                    acquire(a, mark->op);
    }
    if (cell->polled)
        return cell;
    draft_copy(m, cell);
    m->draft.polled = true;
    return draft_commit(m);
}

/* A line leaves a cache whole, so a store that is seen brings its core's earlier stores to that line. */
static bool vouches_for(const Op *seen, const Op *write)
{
    return seen == write || (seen->cached && write->cached && seen->info.actor == write->info.actor &&
                             seen->info.target.address / LINE_BYTES == write->info.target.address / LINE_BYTES &&
                             write->info.serial < seen->info.serial);
}

static bool needs_witness(const Access *a, const Cell *cell)
{
    bool vouched = false;
    EACH(seen, a->m->seen)
        vouched |= cell->write && vouches_for(*seen, cell->write);
    EACH_MARK(mark, cell)
        if (mark->kind == MARK_WITNESS && mark->op == cell->write && mark->by.lane == a->op->done.lane)
            vouched &= mark->by.tick > a->op->done.tick;
    return vouched && !is_known(a, a->view, cell, cell->write);
}

static Cell *witness_rule(Access *a, Cell *cell, uint64_t address, uint32_t length)
{
    Machine *m = a->m;
    Past *past = cell->past;
    /* A write that was seen may have been replaced since, and the reader must never go back behind it. */
    if (a->region->info.kind == REGION_HEAP && could_be_missed(a, cell)) {
        Cell *older = witness_rule(a, past->cell, address, length);
        if (older != past->cell)
            past = past_new(m, older, past->bytes, past->offset, past->length, UINT16_MAX);
    }
    bool witnessed = needs_witness(a, cell);
    if (!witnessed && past == cell->past)
        return cell;
    draft_copy(m, cell);
    m->draft.past = past;
    if (witnessed)
        draft_mark(m, (Mark){cell->write, a->op->done, MARK_WITNESS});
    return draft_commit(m);
}

static Block *flag_rule(Access *a, Block *block, uint64_t base, uint32_t low, uint32_t high)
{
    a->m->seen.count = 0;
    Block *sighted = block_rewrite(a, sight_rule, block, base, low, high);
    uint64_t unit = atomic_bytes(a->m, (Range){base + low, base + high});
    Block *witnessed = block_rewrite(a, witness_rule, sighted, base, ALIGN_DOWN(low, unit), ALIGN_UP(high, unit));
    block_release(a->m, sighted);
    a->unrepeatable |= a->m->torn.high != 0;
    return witnessed;
}

/* Joins what was learnt into op->view. Age 0 stands for the oldest write of the present value. */
static void flag_read(Machine *m, Core *c, Op *op, Region *region, Span span, int age)
{
    if (!m->config.check)
        return;
    op->info.sighting = (Sighting){.stale = true};
    shadow_visit(&(Access){m, op, &op->view, region, .block_rule = flag_rule, .age = age}, span);
    if (region->info.kind != REGION_REGISTERS)
        c->sighting = op->info.sighting;
}

/* How many earlier values a poll could have seen. Bytes from several writes offer none, since an
   arbitrary mix of their pasts might be one that no schedule gives. */
static int flag_ages(Machine *m, Op *poll)
{
    Range range = span_hull(poll->info.source);
    if (!m->config.check || range.low / BLOCK_BYTES != (range.high - 1) / BLOCK_BYTES)
        return 0;
    Access a = {m, poll, &poll->view, poll->source};
    uint64_t end;
    const Cell *first = shadow_cell(poll->source, range.low, &end);
    int ages = INT_MAX;
    for (uint64_t address = range.low; address < range.high; address = end) {
        const Cell *cell = shadow_cell(poll->source, address, &end), *beside = first;
        int age = 0;
        for (; age < ages && cell->write == beside->write && could_be_missed(&a, cell); age++)
            cell = cell->past->cell, beside = beside->past->cell;
        ages = age;
    }
    return ages;
}

static void flag_value(Op *poll, int age, uint8_t *out)
{
    Range range = span_hull(poll->info.source);
    for (uint64_t address = range.low, end; address < range.high; address = end) {
        const Past *past = shadow_cell(poll->source, address, &end)->past;
        for (int step = 1; step < age; step++)
            past = past->cell->past;
        memcpy(out + (address - range.low), past_bytes(past, address), MIN(end, range.high) - address);
    }
}
