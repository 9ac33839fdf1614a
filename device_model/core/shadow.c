/* Access history, exact to the byte. Each 512-byte block points to a list of cells, unchanging while shared.
   An access works out what one block becomes and reuses that for every block that was alike. */

static Cell untouched; /* stands for NULL, and is never counted or freed */

static inline Cell *cell_hold(Cell *cell)
{
    if (cell != &untouched)
        cell->references++;
    return cell;
}

static Cell *past_release(Machine *m, Past *past)
{
    if (!past || --past->references)
        return &untouched;
    Cell *cell = past->cell;
    pool_give(m, past, sizeof *past + past->length);
    return cell;
}

/* A loop, since a head register's past is as long as its ring. */
static void cell_release(Machine *m, Cell *cell)
{
    while (cell != &untouched && !--cell->references) {
        Past *past = cell->past;
        op_release(m, cell->write);
        for (uint32_t index = 0; index < cell->marks; index++)
            op_release(m, cell->mark[index].op);
        pool_give(m, cell, sizeof *cell + cell->marks * sizeof(Mark));
        cell = past_release(m, past);
    }
}

/* Keeps between `keep` and twice as many earlier values, so that trimming is rare. */
static Past *past_new(Machine *m, Cell *cell, const uint8_t *bytes, uint32_t offset, uint32_t length, uint32_t keep)
{
    Past *past = pool_take(m, sizeof *past + length);
    *past = (Past){0, cell->past ? cell->past->depth + 1 : 1, cell_hold(cell), m->port.steps + 1, offset, length};
    memcpy(past->bytes, bytes, length);
    if (past->depth >= 2 * keep) {
        Past *last = past;
        for (uint32_t depth = 1; depth < keep && last->cell->past; depth++)
            last = last->cell->past;
        Past *cut = last->cell->past;
        if (cut) {
            last->cell->past = NULL;
            cell_release(m, past_release(m, cut));
        }
        past->depth = keep;
    }
    return past;
}

/* A new cell is drafted in the machine: begin, push the marks that it keeps, commit. */
static void draft_begin(Machine *m, const Cell *cell)
{
    m->draft.undefined = cell->undefined;
    m->draft.polled = cell->polled;
    m->draft.write = cell->write;
    m->draft.past = cell->past;
    m->draft_marks.count = 0;
}

static inline void draft_mark(Machine *m, Mark mark)
{
    PUSH(m, m->draft_marks, mark);
}

static void draft_copy(Machine *m, const Cell *cell)
{
    draft_begin(m, cell);
    for (uint32_t index = 0; index < cell->marks; index++)
        draft_mark(m, cell->mark[index]);
}

static bool draft_is_like(const Machine *m, const Cell *cell)
{
    if (cell->write != m->draft.write || cell->past != m->draft.past || cell->marks != m->draft_marks.count ||
        cell->undefined != m->draft.undefined || cell->polled != m->draft.polled)
        return false;
    return !cell->marks || !memcmp(cell->mark, m->draft_marks.item, cell->marks * sizeof(Mark));
}

/* Bytes whose histories have become alike get one cell. Otherwise what was once written in pieces would be
   judged in pieces for ever. */
static Cell *draft_commit(Machine *m)
{
    for (size_t back = 1; back <= MIN(m->new_cells.count, RECENT); back++)
        if (draft_is_like(m, m->new_cells.item[m->new_cells.count - back]))
            return m->new_cells.item[m->new_cells.count - back];
    uint32_t marks = m->draft_marks.count;
    Cell *cell = pool_take(m, sizeof *cell + marks * sizeof(Mark));
    *cell = (Cell){1, marks, m->draft.undefined, m->draft.polled, op_hold(m->draft.write), m->draft.past};
    if (cell->past)
        cell->past->references++;
    for (uint32_t index = 0; index < marks; index++) {
        cell->mark[index] = m->draft_marks.item[index];
        op_hold(cell->mark[index].op);
    }
    PUSH(m, m->new_cells, cell);
    return cell;
}

static void block_release(Machine *m, Block *block)
{
    if (!block || --block->references)
        return;
    for (uint32_t index = 0; index < block->segments; index++)
        cell_release(m, block->segment[index].cell);
    pool_give(m, block, sizeof *block + block->segments * sizeof(Segment));
}

static bool cells_alike(const Cell *a, const Cell *b)
{
    return a->write == b->write && a->past == b->past && a->marks == b->marks && a->undefined == b->undefined &&
           a->polled == b->polled && !memcmp(a->mark, b->mark, a->marks * sizeof(Mark));
}

/* A cell often runs on over several blocks. It is judged once. */
static inline Cell *cell_after(Access *a, CellRule *rule, Cell *cell, uint64_t address, uint32_t length)
{
    for (uint32_t index = 0; index < MIN(a->verdicts, RECENT); index++)
        if (a->m->verdict[index].cell == cell)
            return a->m->verdict[index].became;
    a->by_place = false;
    Cell *became = rule(a, cell, address, length);
    if (rule == a->cell_rule && !a->by_place)
        a->m->verdict[a->verdicts++ % RECENT] = (Verdict){cell, became};
    return became;
}

static bool block_is(const Block *block, const Segment *segment, uint32_t count)
{
    for (uint32_t index = 0; index < count; index++)
        if (block->segment[index].cell != segment[index].cell || block->segment[index].end != segment[index].end)
            return false;
    return true;
}

static Block *block_of(Machine *m, const Segment *segment, uint32_t count)
{
    for (size_t back = 1; back <= MIN(m->new_blocks.count, RECENT); back++)
        if (block_is(m->new_blocks.item[m->new_blocks.count - back], segment, count))
            return m->new_blocks.item[m->new_blocks.count - back];
    Block *block = pool_take(m, sizeof *block + count * sizeof(Segment));
    *block = (Block){1, count};
    for (uint32_t index = 0; index < count; index++)
        block->segment[index] = (Segment){cell_hold(segment[index].cell), segment[index].end};
    PUSH(m, m->new_blocks, block);
    return block;
}

/* The block after `rule` has been applied to bytes low..high. It lasts until the visit ends. */
static Block *block_rewrite(Access *a, CellRule *rule, Block *block, uint64_t base, uint32_t low, uint32_t high)
{
    static const Segment blank = {&untouched, BLOCK_BYTES};
    const Segment *segment = block ? block->segment : &blank;
    Segment result[BLOCK_BYTES];
    uint32_t count = 0;
    bool changed = false;
    for (uint32_t start = 0; start < BLOCK_BYTES; start = segment++->end) {
        uint32_t from = MAX(start, low), to = MIN(segment->end, high);
        Cell *cell = from < to ? cell_after(a, rule, segment->cell, base + from, to - from) : segment->cell;
        if (cell == segment->cell) {
            result[count++] = *segment;
            continue;
        }
        changed = true;
        if (start < from)
            result[count++] = (Segment){segment->cell, from};
        if (count && cells_alike(result[count - 1].cell, cell))
            result[count - 1].end = to;
        else
            result[count++] = (Segment){cell, to};
        if (to < segment->end)
            result[count++] = *segment;
    }
    return changed ? block_of(a->m, result, count) : block;
}

static void consult(Access *a, uint64_t address, uint32_t length)
{
    uint64_t offset = address % BLOCK_BYTES;
    a->by_place = true;
    a->consulted = (Range){MIN(a->consulted.low, offset), MAX(a->consulted.high, offset + length)};
}

/* One worked-out change, and how many blocks have taken it so far. */
typedef struct { Block *before, *after; uint64_t base; uint32_t low, high, uses; } Change;

static inline void change_settle(Machine *m, const Change *change)
{
    if (change->after == change->before)
        return;
    change->after->references += change->uses;
    if (change->before) {
        change->before->references -= change->uses - 1;
        PUSH(m, m->old_blocks, change->before);
    }
}

/* What a visit meets or makes lasts until here, so it can remember cells and blocks without holding them. */
static inline void visit_end(Machine *m)
{
    EACH(block, m->old_blocks)
        block_release(m, *block);
    EACH(block, m->new_blocks)
        block_release(m, *block);
    EACH(cell, m->new_cells)
        cell_release(m, *cell);
    m->old_blocks.count = m->new_blocks.count = m->new_cells.count = 0;
}

static inline bool change_fits(const Access *a, const Change *change, uint64_t base, uint32_t low, uint32_t high)
{
    Range bytes = a->consulted;
    return change->low == low && change->high == high && !a->unrepeatable &&
           (bytes.low >= bytes.high ||
            !memcmp(AT(change->base + bytes.low), AT(base + bytes.low), bytes.high - bytes.low));
}

/* A long copy's history is mostly cold. Asked for a level at a time, its cache misses overlap. */
static void shadow_prefetch(const Region *region, Range hull)
{
    enum { MOST_BLOCKS = 32, MOST_BYTES = 256 * BLOCK_BYTES };
    Block *blocks[MOST_BLOCKS], *last = NULL;
    int count = 0;
    for (uint64_t at = hull.low; at < MIN(hull.high, hull.low + MOST_BYTES) && count < MOST_BLOCKS; at += BLOCK_BYTES) {
        Block *block = region->shadow[(at - region->info.base) / BLOCK_BYTES];
        if (block && block != last)
            __builtin_prefetch(blocks[count++] = last = block, 1);
    }
    for (int index = 0; index < count; index++)
        for (uint32_t part = 0; part < blocks[index]->segments; part++)
            __builtin_prefetch(blocks[index]->segment[part].cell, 1);
    for (int index = 0; index < count; index++)
        for (uint32_t part = 0; part < blocks[index]->segments; part++) {
            const Cell *cell = blocks[index]->segment[part].cell;
            __builtin_prefetch(cell->past, 1);
            __builtin_prefetch(cell->write, 1);
            __builtin_prefetch(cell->marks ? cell->mark[0].op : NULL, 1);
        }
}

/* Most scalar accesses meet just one whole cell, in a block that is not shared. It is changed in place. */
static inline bool visit_one_cell(Access *a, Range range)
{
    Block *block = a->region->shadow[(range.low - a->region->info.base) / BLOCK_BYTES];
    if (!block || block->references > 1)
        return false;
    uint64_t low = range.low % BLOCK_BYTES, start = 0;
    Segment *segment = block->segment;
    while (segment->end <= low)
        start = segment++->end;
    if (start != low || segment->end - start != range.high - range.low)
        return false;
    Cell *before = segment->cell;
    segment->cell = cell_hold(a->cell_rule(a, before, range.low, range.high - range.low));
    cell_release(a->m, before);
    visit_end(a->m);
    return true;
}

static void shadow_visit(Access *a, Span span)
{
    Region *region = a->region;
    Range hull = span_hull(span);
    region->touched = (Range){MIN(region->touched.low, hull.low), MAX(region->touched.high, hull.high)};
    a->span = span;
    if (span.rows == 1 && !a->block_rule && visit_one_cell(a, hull))
        return;
    if (hull.high - hull.low > LINE_BYTES && a->op->info.kind != OP_VECTOR)
        shadow_prefetch(region, hull);
    if (!span.stride)
        span.rows = 1;
    else if (span.stride == span.length)
        span = span_of(span.address, span.length * span.rows);
    Change change = {0};
    for (uint64_t row = 0; row < span.rows; row++) {
        uint64_t address = span.address + row * span.stride, end = address + span.length;
        Block **slot = &region->shadow[(address - region->info.base) / BLOCK_BYTES];
        for (uint64_t base = ALIGN_DOWN(address, BLOCK_BYTES); address < end; address = base += BLOCK_BYTES) {
            uint32_t low = address - base, high = MIN(end - base, BLOCK_BYTES);
            if (*slot != change.before || !change_fits(a, &change, base, low, high)) {
                change_settle(a->m, &change);
                a->consulted = (Range){BLOCK_BYTES, 0};
                a->unrepeatable = false;
                Block *after = a->block_rule ? a->block_rule(a, *slot, base, low, high)
                                             : block_rewrite(a, a->cell_rule, *slot, base, low, high);
                change = (Change){*slot, after, base, low, high, 0};
            }
            change.uses++;
            *slot++ = change.after;
        }
    }
    change_settle(a->m, &change);
    visit_end(a->m);
}

/* The cell at an address; *end is where it stops. */
static Cell *shadow_cell(Region *region, uint64_t address, uint64_t *end)
{
    Block *block = region->shadow[(address - region->info.base) / BLOCK_BYTES];
    uint64_t base = ALIGN_DOWN(address, BLOCK_BYTES);
    *end = base + BLOCK_BYTES;
    if (!block)
        return &untouched;
    Segment *segment = block->segment;
    while (base + segment->end <= address)
        segment++;
    *end = base + segment->end;
    return segment->cell;
}
