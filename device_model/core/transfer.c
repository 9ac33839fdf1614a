/* Moving bytes. A copy lands one aligned block at a time, in any order, or all that remains at once. */

static inline uint64_t atomic_bytes(Machine *m, Range range)
{
    return ranges_meet(m->torn, range) ? TORN_BYTES : BLOCK_BYTES;
}

/* The side in global memory, whose blocks are the unit of landing. */
static Span blocked_side(const Op *op)
{
    return op->info.kind == OP_COPY_IN ? op->info.source : op->info.target;
}

static bool overlaps_itself(const Op *op)
{
    return ranges_meet(span_hull(op->info.source), span_hull(op->info.target));
}

static bool can_split(const Op *op)
{
    Span side = blocked_side(op);
    return op->target && side.length && side.stride >= side.length && !overlaps_itself(op);
}

static uint64_t units_in(Range range, uint64_t unit)
{
    return (ALIGN_UP(range.high, unit) - ALIGN_DOWN(range.low, unit)) / unit;
}

static void transfer_prepare(Machine *m, Op *op)
{
    Range hull = span_hull(op->info.target);
    op->seen_is_done = op->info.kind == OP_SQE && units_in(hull, atomic_bytes(m, hull)) == 1;
}

/* Variant WHOLE lands the rest; variant k lands only the k-th block that remains. */
static uint64_t transfer_variants(Machine *m, Op *op)
{
    if (op->info.kind == OP_VECTOR || !can_split(op))
        return 1;
    Range hull = span_hull(blocked_side(op));
    uint64_t unit = atomic_bytes(m, hull), blocks = op->remaining.count ? 0 : units_in(hull, unit);
    EACH(range, op->remaining)
        blocks += units_in(*range, unit);
    return blocks > 1 ? 1 + blocks : 1;
}

static bool rows_equal(Span a, Span b)
{
    for (uint64_t row = 0; row < a.rows; row++)
        if (memcmp(AT(a.address + row * a.stride), AT(b.address + row * b.stride), a.length))
            return false;
    return true;
}

static bool is_plain_copy(const Op *op)
{
    return op->info.source.rows && !op->atomic;
}

/* Only a DMA's races between equal bytes are excused. */
static bool may_repeat(const Op *op)
{
    return is_plain_copy(op) && op->info.kind != OP_VECTOR;
}

static void repeat_pattern(uint8_t *out, uint64_t length, const uint8_t *pattern, uint64_t size, uint64_t phase)
{
    uint64_t filled = MIN(length, size);
    for (uint64_t index = 0; index < filled; index++)
        out[index] = pattern[(phase + index) % size];
    for (; filled < length; filled *= 2)
        memcpy(out + filled, out, MIN(filled, length - filled));
}

static void move(Machine *m, Core *c, Op *op, Span source, Span target)
{
    bool undefined = false;
    uint8_t earlier_value[BLOCK_BYTES];
    if (op->source) {
        memory_read(m, op, op->source, source);
        if (c && (op->info.flags || op->source->info.kind == REGION_REGISTERS)) {
            int age = flag_oldest_age(c, op);
            if (age) {
                flag_value(m, op, age, earlier_value);
                op->repeats = false;
            }
            flag_read(c, op, source, age);
            source.address = age ? (uintptr_t)earlier_value : source.address;
        } else if ((undefined = check_read(m, op, op->source, source, NULL))) {
            undefined_note(m, op->source, source, target);
        }
    }
    check_write(m, op->arrival ? op->arrival : op, op->target, target, may_repeat(op) ? source : (Span){0});
    if (undefined)
        undefined_pass_on(m, op, op->target);
    for (uint64_t row = 0; row < target.rows && (!op->repeats || op->remaining.count); row++) {
        uint8_t *out = AT(target.address + row * target.stride);
        if (is_plain_copy(op))
            memmove(out, AT(source.address + row * source.stride), target.length);
        else if (c)
            repeat_pattern(out, target.length, op->info.bytes, sizeof(uint64_t), 0);
        else
            engine_produce(op, source, target);
    }
    memory_written(m, op, op->target, target);
}

static Span piece_of(Span span, uint64_t row, uint64_t rows, uint64_t from, uint64_t to)
{
    return (Span){span.address + row * span.stride + from, to - from, rows > 1 ? span.stride : to - from, rows};
}

/* Lands the bytes whose global address is in `window`: at most a part of a row, whole rows, and a part. */
static void move_window(Machine *m, Core *c, Op *op, Range window)
{
    Span side = blocked_side(op);
    for (uint64_t row = (window.low - side.address) / side.stride, rows; row < side.rows; row += rows) {
        uint64_t start = side.address + row * side.stride;
        if (start >= window.high)
            break;
        uint64_t from = MAX(window.low, start) - start, to = MIN(window.high - start, side.length);
        rows = to - from == side.length ? MIN((window.high - start - to) / side.stride + 1, side.rows - row) : 1;
        if (from < to)
            move(m, c, op, piece_of(op->info.source, row, rows, from, to),
                 piece_of(op->info.target, row, rows, from, to));
    }
}

/* Shrinks a range so that it starts and ends on a row. */
static Range trimmed(Span side, Range range)
{
    if (range.low >= range.high)
        return range;
    uint64_t into_first = (range.low - side.address) % side.stride,
             into_last = (range.high - 1 - side.address) % side.stride;
    if (into_first >= side.length)
        range.low += side.stride - into_first;
    if (into_last >= side.length)
        range.high -= into_last + 1 - side.length;
    return range;
}

static void move_block(Machine *m, Core *c, Op *op, uint64_t index)
{
    Span side = blocked_side(op);
    uint64_t unit = atomic_bytes(m, span_hull(side));
    if (!op->remaining.count)
        PUSH(m, op->remaining, span_hull(side));
    size_t at = 0;
    for (; index >= units_in(op->remaining.item[at], unit); at++)
        index -= units_in(op->remaining.item[at], unit);
    Range range = op->remaining.item[at];
    uint64_t first = trimmed(side, (Range){MAX(ALIGN_DOWN(range.low, unit) + index * unit, range.low), range.high}).low;
    Range block = {MAX(ALIGN_DOWN(first, unit), range.low), MIN(ALIGN_DOWN(first, unit) + unit, range.high)};
    move_window(m, c, op, block);
    op->remaining.item[at] = op->remaining.item[--op->remaining.count];
    Range parts[] = {trimmed(side, (Range){range.low, block.low}), trimmed(side, (Range){block.high, range.high})};
    for (int part = 0; part < 2; part++)
        if (parts[part].low < parts[part].high)
            PUSH(m, op->remaining, parts[part]);
}

/* With a minimum transfer size, a short write also zeroes the bytes behind it. */
static void widen(Machine *m, Op *op)
{
    Span target = op->info.target;
    uint64_t minimum = op->info.kind == OP_COPY_OUT ? m->config.min_copy_out_bytes
                       : op->source && op->info.kind == OP_SQE ? m->config.min_sdma_bytes : 0;
    if (target.length >= minimum || op->target->info.kind != REGION_HEAP)
        return;
    Op *spill = op_twin(m, op->arrival ? op->arrival : op);
    spill->widening = true;
    uint64_t end = op->target->info.base + op->target->info.size;
    for (uint64_t row = 0; row < target.rows; row++) {
        uint64_t start = target.address + row * target.stride,
                 next = row + 1 < target.rows ? start + target.stride : end;
        Span extra = span_of(start + target.length, MIN(start + minimum, next) - start - target.length);
        spill->info.target.length = minimum;
        if (!extra.length)
            continue;
        check_write(m, spill, op->target, extra, (Span){0});
        memset(AT(extra.address), 0, extra.length);
        memory_written(m, spill, op->target, extra);
    }
    op_release(m, spill);
}

/* `c` is the core whose pipe moves the bytes, or NULL for an engine. */
static void transfer_land(Machine *m, Core *c, Op *op, uint64_t variant)
{
    Span source = op->info.source, target = op->info.target;
    if (!op->remaining.count && may_repeat(op) && (m->config.check || target.length * target.rows <= BLOCK_BYTES))
        op->repeats = rows_equal(source, target);
    if (c && m->config.remote_write_needs_fence && op->target->info.device != c->device && !op->arrival) {
        op->arrival = op_twin(m, op);
        op->arrival->repeats = op->repeats;
        op->arrival->done.lane = c->view.base + (op->arrival->info.lane = LANE_REMOTE);
    }
    if (variant != WHOLE) {
        move_block(m, c, op, variant - 1);
    } else if (!op->remaining.count) {
        move(m, c, op, source, target);
    } else {
        EACH(range, op->remaining)
            move_window(m, c, op, *range);
        op->remaining.count = 0;
    }
    if (c && !op->repeats && op->info.kind == OP_COPY_OUT)
        spin_note_progress(c);
    if ((op->landed = !op->remaining.count))
        widen(m, op);
}

/* A write that lands at once. */
static void write_bytes(Machine *m, Op *op, Region *region, uint64_t address, const void *data, uint64_t length)
{
    Span span = op->info.target = span_of(address, length);
    op->repeats = !op->atomic && !memcmp(AT(address), data, length);
    check_write(m, op, region, span, span_of((uintptr_t)data, length));
    memmove(AT(address), data, length);
    memory_written(m, op, region, span);
}
