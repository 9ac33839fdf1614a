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

/* The state before a moment, as far as the reader may go back. *bytes follows it. */
static const Cell *cell_before(const Access *a, const Cell *cell, uint64_t moment, uint64_t address,
                               const uint8_t **bytes)
{
    for (*bytes = AT(address); could_be_missed(a, cell) && cell->past->moment >= moment; cell = cell->past->cell)
        *bytes = past_bytes(cell->past, address);
    return cell;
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
    const uint8_t *bytes;
    const Cell *seen =
        a->before ? cell_before(a, cell, a->before, address, &bytes) : oldest_alike(a, cell, address, length);
    Op *write = seen->write;
    a->went_back |= seen != cell;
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

/* A block is read at one instant, so what one of its parts has taught can rule out an old value of another. */
static Cell *resight_rule(Access *a, Cell *cell, uint64_t address, uint32_t length)
{
    Op *write = oldest_alike(a, cell, address, length)->write;
    EACH(seen, a->m->seen)
        if (*seen == write)
            return cell;
    return write ? sight_rule(a, cell, address, length) : cell;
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
        if (older != past->cell) {
            past = past_new(m, older, past->bytes, past->offset, past->length, UINT16_MAX);
            past->moment = cell->past->moment;
        }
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
    for (size_t seen = 0; a->went_back && !a->before && unit == BLOCK_BYTES && seen < a->m->seen.count;) {
        seen = a->m->seen.count;
        block_rewrite(a, resight_rule, sighted, base, low, high);
    }
    Block *witnessed = block_rewrite(a, witness_rule, sighted, base, ALIGN_DOWN(low, unit), ALIGN_UP(high, unit));
    a->unrepeatable |= a->m->torn.high != 0;
    return witnessed;
}

/* On a device, a flag that nobody has cleared may hold just the value that the reader waits for. */
static bool could_see_only_undefined(const Access *a, Span span)
{
    for (uint64_t row = 0; row < span.rows; row++) {
        uint64_t start = span.address + row * span.stride, stop = start + span.length, end;
        for (uint64_t address = start; address < stop; address = end) {
            const uint8_t *bytes;
            const Cell *oldest = cell_before(a, shadow_cell(a->region, address, &end), 0, address, &bytes);
            if (!looks_undefined(a->region, oldest, bytes, span_of(address, MIN(end, stop) - address)))
                return false;
        }
    }
    return true;
}

/* A loop must see each new value in the end, so an earlier state of a flag wears out as a core sees it.
   A floor is that state's moment times WORN_OUT, plus its wear. Flags that share one only move on sooner. */
enum { WORN_OUT = 4096, WEAR_BY_COPY = WORN_OUT / 2, WEAR_BY_IDLE_POLL = WORN_OUT / 64, WEAR_BY_BUSY_POLL = 1 };

static uint64_t *flag_floor(Core *c, const Op *op)
{
    return &c->flag_floor[(op->info.source.address * 0x9E3779B97F4A7C15u >> 32) % FLAG_FLOORS];
}

/* A poll wears a state slowly: a producer with credit is rightly content with one value for a whole ring. */
static void flag_wear(Core *c, const Op *op, uint64_t moment)
{
    uint64_t *floor = flag_floor(c, op);
    bool is_poll = op->info.kind == OP_POLL;
    *floor = MAX(*floor, moment * WORN_OUT);
    *floor += !is_poll ? WEAR_BY_COPY : c->spin.watching ? WEAR_BY_IDLE_POLL : WEAR_BY_BUSY_POLL;
    if (is_poll && *floor / WORN_OUT > moment)
        *floor = (c->m->moments.item[0] + 1) * WORN_OUT;
}

/* Joins what was learnt into op->view. Age 0 stands for the oldest write of the present value. */
static void flag_read(Core *c, Op *op, Span span, int age)
{
    Machine *m = c->m;
    if (!m->config.check)
        return;
    Access a = {m, op, &op->view, op->source, .block_rule = flag_rule, .before = age ? m->moments.item[age - 1] : 0};
    if (!op->source->zeroed && could_see_only_undefined(&a, op->info.source))
        report(m, CAUSE_UNINITIALIZED_FLAG, SEVERITY_ERROR, NULL, op, span);
    op->info.sighting = (Sighting){.stale = true};
    shadow_visit(&a, span);
    if (op->source->info.kind != REGION_REGISTERS)
        c->sighting = op->info.sighting;
    if (age) {
        flag_wear(c, op, a.before);
        spin_disturb(c);
    }
}

static void moment_insert(Machine *m, uint64_t moment)
{
    size_t at = m->moments.count;
    while (at && m->moments.item[at - 1] < moment)
        at--;
    if (at && m->moments.item[at - 1] == moment)
        return;
    PUSH(m, m->moments, 0);
    memmove(m->moments.item + at + 1, m->moments.item + at, (m->moments.count - 1 - at) * sizeof moment);
    m->moments.item[at] = moment;
}

/* How many earlier states of its bytes a read could have seen. Each is one that memory really had. */
static int flag_ages(Core *c, Op *op)
{
    enum { LONGEST_WITH_AGES = 8 * BLOCK_BYTES };
    Machine *m = c->m;
    Range range = span_hull(op->info.source);
    if (!m->config.check || range.high - range.low > LONGEST_WITH_AGES)
        return 0;
    Access a = {m, op, &op->view, op->source};
    uint64_t earliest = *flag_floor(c, op) / WORN_OUT;
    m->moments.count = 0;
    for (uint64_t address = range.low, end; address < range.high; address = end) {
        const Cell *cell = shadow_cell(op->source, address, &end);
        uint64_t moment = UINT64_MAX;
        for (; could_be_missed(&a, cell); cell = cell->past->cell)
            moment_insert(m, moment = cell->past->moment);
        /* What these bytes were before this write is forgotten, so no others may go back behind it. */
        if (!is_known(&a, a.view, cell, cell->write))
            earliest = MAX(earliest, moment);
    }
    while (m->moments.count && m->moments.item[m->moments.count - 1] < earliest)
        m->moments.count--;
    return m->moments.count;
}

/* For a small read that comes with no test of its value. A loop of them meets each value in turn, as a poll
   does. A scheduler outside gets the present value, and reaches the others by reading sooner. */
static int flag_oldest_age(Core *c, Op *op)
{
    Range range = span_hull(op->info.source);
    bool small = op->info.source.rows == 1 && units_in(range, atomic_bytes(c->m, range)) == 1;
    return small && !c->m->port.external_scheduler ? flag_ages(c, op) : 0;
}

/* Call after flag_ages. */
static void flag_value(Machine *m, Op *op, int age, uint8_t *out)
{
    Access a = {m, op, &op->view, op->source};
    Range range = span_hull(op->info.source);
    for (uint64_t address = range.low, end; address < range.high; address = end) {
        const uint8_t *bytes;
        const Cell *cell = shadow_cell(op->source, address, &end);
        cell_before(&a, cell, m->moments.item[age - 1], address, &bytes);
        memcpy(out + (address - range.low), bytes, MIN(end, range.high) - address);
    }
}
