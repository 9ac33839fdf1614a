/* The ordering rules: which earlier accesses a new one must follow, and what history it leaves. */

#define EACH_MARK(mark, cell) for (const Mark *mark = (cell)->mark; mark < (cell)->mark + (cell)->marks; mark++)

/* Whether `op` is over, for these bytes, at `view`. */
static bool is_known(const Access *a, const View *view, const Cell *cell, const Op *op)
{
    if (!op || op == a->op || view_knows(view, op->done))
        return true;
    /* A core's cache keeps its own scalar accesses in order. */
    if (op->cached && op->info.actor == a->op->info.actor && (a->op->cached || a->op->info.kind == OP_POLL))
        return true;
    EACH_MARK(mark, cell)
        if (mark->kind == MARK_WITNESS && mark->op == op && view_knows(view, mark->by))
            return true;
    return false;
}

/* Whether some write of the present value is over at `view`. Unordered repeats of it then do no harm. */
static bool value_is_known(const Access *a, const View *view, const Cell *cell)
{
    EACH_MARK(mark, cell)
        if (mark->kind == MARK_ORIGIN && (is_known(a, view, cell, mark->op) || is_known(a, view, cell, cell->write)))
            return true;
    return false;
}

/* Like blocks are judged only once, so the overlap is worked out from the two spans where they are dense. */
static Span shared_bytes(const Access *a, const Op *earlier, uint64_t address, uint32_t length)
{
    Range found = {address, address + length}, mine = span_hull(a->span);
    Span other = ranges_meet(span_hull(earlier->info.target), found) ? earlier->info.target : earlier->info.source;
    Range theirs = span_hull(other);
    if (a->span.stride != a->span.length || other.stride != other.length || !ranges_meet(theirs, found))
        return span_of(address, length);
    return span_of(MAX(mine.low, theirs.low), MIN(mine.high, theirs.high) - MAX(mine.low, theirs.low));
}

static FindingInfo *conflict(Access *a, int cause, bool harmless, Op *earlier, uint64_t address, uint32_t length)
{
    a->by_place = true; /* each further piece of this cell lengthens the finding */
    if (earlier->widening || a->op->widening)
        cause = CAUSE_WIDENED_WRITE, harmless = false;
    else if (cause == CAUSE_RACE && earlier->cached && earlier->info.kind == OP_STORE &&
             view_knows(a->view, earlier->issued))
        cause = CAUSE_UNFLUSHED_STORE;
    return report(a->m, cause, harmless ? SEVERITY_NOTE : SEVERITY_ERROR, earlier, a->op,
                  cause == CAUSE_RACE ? shared_bytes(a, earlier, address, length) : span_of(address, length));
}

static const uint8_t *stored_bytes(const Op *store, uint64_t address)
{
    return store->info.bytes + address % LINE_BYTES;
}

/* Reports each write that is not over at `view`, and returns whether there was none. */
static bool follows_writes(Access *a, const View *view, int cause, Cell *cell, uint64_t address, uint32_t length)
{
    bool follows = is_known(a, view, cell, cell->write), last_known = follows;
    if (!follows) {
        FindingInfo *finding = conflict(a, cause, value_is_known(a, view, cell), cell->write, address, length);
        if (a->filled && finding && finding->cause != CAUSE_RACE)
            sample(finding, stored_bytes(a->op, address), AT(address));
    }
    EACH_MARK(mark, cell) {
        if ((mark->kind != MARK_WRITE && mark->kind != MARK_DIRTY) || is_known(a, view, cell, mark->op))
            continue;
        follows = false;
        bool dirty = mark->kind == MARK_DIRTY, value_known = value_is_known(a, view, cell);
        bool harmless =
            dirty ? mark->op->repeats && is_defined(a->region, cell) && (last_known || value_known) : value_known;
        FindingInfo *finding = conflict(a, cause, harmless, mark->op, address, length);
        if (dirty && finding && finding->cause != CAUSE_RACE)
            sample(finding, AT(address), stored_bytes(mark->op, address));
    }
    return follows;
}

static bool holds_own_store(const Access *a, const Cell *cell)
{
    EACH_MARK(mark, cell)
        if (mark->kind == MARK_DIRTY && mark->op->info.actor == a->op->info.actor)
            return true;
    return false;
}

static bool on_same_lane(const Op *a, const Op *b)
{
    return a && b && a->done.lane == b->done.lane;
}

/* Lanes become known from their start, so one mark of a kind per lane is enough: the latest. */
static Cell *with_mark(Access *a, Cell *cell, int kind)
{
    draft_begin(a->m, cell);
    EACH_MARK(mark, cell) {
        bool same_lane = mark->kind == kind && on_same_lane(mark->op, a->op);
        if (same_lane && kind == MARK_READ && mark->op->done.tick >= a->op->done.tick)
            return cell;
        if (!same_lane && !(kind == MARK_READ && mark->kind == kind && view_knows(a->view, mark->op->done)))
            draft_mark(a->m, *mark);
    }
    draft_mark(a->m, (Mark){.op = a->op, .kind = kind});
    return draft_commit(a->m);
}

static Cell *read_rule(Access *a, Cell *cell, uint64_t address, uint32_t length)
{
    if (a->filled && holds_own_store(a, cell))
        return with_mark(a, cell, MARK_READ);
    a->met_undefined |= !is_defined(a->region, cell);
    if (follows_writes(a, a->view, CAUSE_RACE, cell, address, length) && a->filled)
        follows_writes(a, a->filled, CAUSE_STALE_LOAD, cell, address, length);
    return with_mark(a, cell, MARK_READ);
}

static bool writes_same_bytes(Access *a, const uint8_t *others, uint64_t address, uint32_t length)
{
    if (!a->incoming.address || a->op->atomic)
        return false;
    for (uint64_t done = 0, part; done < length; done += part) {
        uint64_t offset = address + done - a->span.address, row = offset / a->span.stride,
                 column = offset % a->span.stride;
        part = MIN(length - done, a->span.length - column);
        if (memcmp(AT(a->incoming.address + row * a->incoming.stride + column), others + done, part))
            return false;
    }
    return a->unrepeatable = a->by_place = true;
}

/* Reports what a write fails to follow. Returns whether it only repeats the present value. */
static bool judge_write(Access *a, Cell *cell, uint64_t address, uint32_t length)
{
    bool defined = is_defined(a->region, cell), repeats = a->op->repeats && defined, equal = false;
    Op *last = cell->write;
    if (!is_known(a, a->view, cell, last) && !(last->atomic && a->op->atomic)) {
        equal = !last->atomic && writes_same_bytes(a, AT(address), address, length);
        conflict(a, CAUSE_RACE, equal, last, address, length);
    }
    EACH_MARK(mark, cell) {
        if (mark->kind == MARK_ORIGIN || mark->kind == MARK_WITNESS || is_known(a, a->view, cell, mark->op))
            continue;
        if (mark->kind == MARK_HOLD)
            conflict(a, CAUSE_LINE_CONFLICT, repeats, mark->op, address, length);
        else if (mark->kind == MARK_READ) {
            FindingInfo *finding = conflict(a, CAUSE_RACE, repeats, mark->op, address, length);
            if (finding)
                finding->refills = last && last->info.site == a->op->info.site;
        } else if (!(mark->op->atomic && a->op->atomic)) {
            const uint8_t *others = mark->kind == MARK_DIRTY ? stored_bytes(mark->op, address) : AT(address);
            bool same = !mark->op->atomic && writes_same_bytes(a, others, address, length);
            conflict(a, CAUSE_RACE, same, mark->op, address, length);
        }
    }
    return repeats || (equal && defined);
}

/* How many earlier values a later flag read may want. Any small write could turn out to be a flag. */
static uint32_t values_to_keep(const Access *a, const Cell *cell)
{
    uint64_t bytes = a->op->info.target.length * a->op->info.target.rows;
    if (a->region->info.kind == REGION_REGISTERS)
        return a->op->info.kind == OP_COMPLETION ? a->m->config.sq_depth : 0;
    if (a->region->info.kind != REGION_HEAP && !cell->polled)
        return 0;
    if (bytes <= sizeof(uint64_t))
        return a->op->atomic || cell->polled ? 64 : 4;
    return cell->polled || bytes <= BLOCK_BYTES ? 2 : 0;
}

static bool draft_names(Machine *m, int kind, const Op *op, bool or_its_lane)
{
    EACH(mark, m->draft_marks)
        if (mark->kind == kind && (mark->op == op || (or_its_lane && on_same_lane(mark->op, op))))
            return true;
    return false;
}

/* An add or a repeat does not supersede earlier accesses: later ones must still follow them all. */
static void draft_accumulate(Access *a, const Cell *cell)
{
    Machine *m = a->m;
    Op *last = cell->write;
    EACH_MARK(mark, cell) {
        bool replaced = mark->kind == MARK_WRITE && on_same_lane(mark->op, last) && mark->op->atomic == last->atomic &&
                        mark->op->done.tick <= last->done.tick;
        bool landed = mark->kind == MARK_DIRTY && mark->op == a->op;
        if (!replaced && !landed && mark->kind != MARK_WITNESS && !(mark->kind == MARK_ORIGIN && a->op->atomic))
            draft_mark(m, *mark);
    }
    if (last)
        draft_mark(m, (Mark){.op = last, .kind = MARK_WRITE});
    if (!a->op->atomic && !draft_names(m, MARK_ORIGIN, last, true))
        draft_mark(m, (Mark){.op = last, .kind = MARK_ORIGIN});
    EACH_MARK(mark, cell)
        if (mark->kind == MARK_WITNESS &&
            (draft_names(m, MARK_WRITE, mark->op, false) || draft_names(m, MARK_ORIGIN, mark->op, false)))
            draft_mark(m, *mark);
}

static Cell *written(Access *a, Cell *cell, uint64_t address, uint32_t length, bool repeats)
{
    Machine *m = a->m;
    uint32_t keep = values_to_keep(a, cell);
    Past *past = keep ? past_new(m, cell, AT(address), address % BLOCK_BYTES, length, keep) : NULL;
    if (past)
        consult(a, address, length);
    draft_begin(m, cell);
    m->draft.write = a->op;
    m->draft.past = past;
    m->draft.undefined = false;
    if (repeats || a->op->atomic)
        draft_accumulate(a, cell);
    else
        EACH_MARK(mark, cell)
            if (mark->kind == MARK_DIRTY && mark->op != a->op)
                draft_mark(m, *mark);
    return draft_commit(m);
}

static Cell *write_rule(Access *a, Cell *cell, uint64_t address, uint32_t length)
{
    a->by_place = a->op->widening;
    if (a->op->widening && cell->write && is_defined(a->region, cell) && !all_bytes_are(AT(address), length, 0))
        conflict(a, CAUSE_WIDENED_WRITE, false, cell->write, address, length);
    return written(a, cell, address, length, judge_write(a, cell, address, length));
}

static Cell *cached_store_rule(Access *a, Cell *cell, uint64_t address, uint32_t length)
{
    judge_write(a, cell, address, length);
    return with_mark(a, cell, MARK_DIRTY);
}

static Cell *record_rule(Access *a, Cell *cell, uint64_t address, uint32_t length)
{
    if (cell->write == a->op)
        return cell;
    consult(a, address, length);
    bool repeats =
        a->op->cached && is_defined(a->region, cell) && !memcmp(stored_bytes(a->op, address), AT(address), length);
    return written(a, cell, address, length, repeats);
}

static Cell *hold_rule(Access *a, Cell *cell, uint64_t address, uint32_t length)
{
    follows_writes(a, a->view, CAUSE_LINE_CONFLICT, cell, address, length);
    return with_mark(a, cell, MARK_HOLD);
}

/* Returns whether it met undefined bytes. `filled` is given for a load, which reads a cached line. */
static bool check_read(Machine *m, Op *op, Region *region, Span span, const View *filled)
{
    Access a = {m, op, &op->view, region, read_rule, .filled = filled};
    if (m->config.check)
        shadow_visit(&a, span);
    return a.met_undefined;
}

/* Call before the bytes change. */
static void check_write(Machine *m, Op *op, Region *region, Span span, Span incoming)
{
    if (m->config.check)
        shadow_visit(&(Access){m, op, &op->view, region, write_rule, .incoming = incoming}, span);
}

static void check_cached_store(Machine *m, Op *op, Region *region)
{
    Span span = op->info.target, incoming = span_of((uintptr_t)stored_bytes(op, span.address), span.length);
    if (m->config.check)
        shadow_visit(&(Access){m, op, &op->view, region, cached_store_rule, .incoming = incoming}, span);
}

/* The bytes of a dirty line that its core never stored go back as they were when the line was filled. */
static void check_line_hold(Machine *m, Op *op, Region *region, Span span, const View *filled)
{
    if (m->config.check)
        shadow_visit(&(Access){m, op, filled, region, hold_rule}, span);
}

/* A write that was judged before: a store that leaves the cache, or one made through a raw pointer. */
static void record_write(Machine *m, Op *op, Region *region, Span span)
{
    if (m->config.check)
        shadow_visit(&(Access){m, op, &op->view, region, record_rule}, span);
}
