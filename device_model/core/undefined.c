/* Bytes that nobody has written, and how they travel with copies. */

static inline bool is_defined(const Region *region, const Cell *cell)
{
    return cell->write ? !cell->undefined && cell->write->issued.tick >= region->launched_at : region->zeroed;
}

/* `bytes` is what the span holds, or held, with this history. */
static bool looks_undefined(Region *region, const Cell *cell, const uint8_t *bytes, Span span)
{
    EACH_MARK(mark, cell)
        if (mark->kind == MARK_DIRTY)
            return false; /* the reader's own store, or one that is reported as unflushed */
    /* A raw pointer leaves no history, so fresh memory counts as undefined only while it looks fresh. */
    return !is_defined(region, cell) &&
           (cell->write || all_bytes_are(bytes, span.length, fresh_byte(region, span.address)));
}

/* Lists in m->undefined where the source's undefined bytes will lie in the target. */
static void undefined_note(Machine *m, Region *region, Span source, Span target)
{
    m->undefined.count = 0;
    for (uint64_t row = 0; row < source.rows; row++) {
        uint64_t start = source.address + row * source.stride, stop = start + source.length, end;
        uint64_t shift = target.address + row * target.stride - start;
        for (uint64_t address = start; address < stop; address = end) {
            Cell *cell = shadow_cell(region, address, &end);
            end = MIN(end, stop);
            if (!looks_undefined(region, cell, AT(address), span_of(address, end - address)))
                continue;
            if (m->undefined.count && m->undefined.item[m->undefined.count - 1].high == address + shift)
                m->undefined.item[m->undefined.count - 1].high = end + shift;
            else
                PUSH(m, m->undefined, ((Range){address + shift, end + shift}));
        }
    }
}

static uint64_t undefined_bytes(Machine *m, Region *region, Span span)
{
    uint64_t bytes = 0;
    undefined_note(m, region, span, span);
    EACH(range, m->undefined)
        bytes += range->high - range->low;
    return bytes;
}

static Cell *undefine_rule(Access *a, Cell *cell, uint64_t address, uint32_t length)
{
    draft_copy(a->m, cell);
    a->m->draft.undefined = true;
    return draft_commit(a->m);
}

static void undefined_pass_on(Machine *m, Op *op, Region *target)
{
    EACH(range, m->undefined)
        shadow_visit(&(Access){m, op, &op->view, target, undefine_rule}, span_of(range->low, range->high - range->low));
}

/* Correct code moves padding, so only a read with no defined byte at all is reported. */
static void check_defined(Machine *m, Op *reader, Region *region, Span span)
{
    if (undefined_bytes(m, region, span) == span.length)
        report(m, CAUSE_UNINITIALIZED, SEVERITY_ERROR, NULL, reader, span);
}
