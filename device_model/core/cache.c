/* A core's data cache: write-back, whole lines, coherent with nothing. */

static Line **bucket_of(Cache *cache, uint64_t address)
{
    return &cache->bucket[(address / LINE_BYTES * 0x9E3779B97F4A7C15u >> 32) & (cache->buckets - 1)];
}

static Line *line_find(Cache *cache, uint64_t address)
{
    Line *line = cache->lines.count ? *bucket_of(cache, address) : NULL;
    while (line && line->address != address)
        line = line->next;
    return line;
}

static void line_link(Cache *cache, Line *line)
{
    Line **bucket = bucket_of(cache, line->address);
    line->next = *bucket;
    *bucket = line;
}

static uint64_t line_length(const Line *line)
{
    return MIN(LINE_BYTES, line->region->info.base + line->region->info.size - line->address);
}

static Line *line_fill(Core *c, Op *op, Region *region, uint64_t address)
{
    Machine *m = c->m;
    Cache *cache = &c->cache;
    Line *line = line_find(cache, address);
    if (line && !line->region->info.freed)
        return line;
    cache_flush(c, (Range){address, address + (line ? LINE_BYTES : 0)});
    cache_land_range(c, (Range){address, address + LINE_BYTES});
    if (cache->lines.count == cache->buckets) {
        pool_give(m, cache->bucket, cache->buckets * sizeof line);
        cache->buckets = MAX(2 * cache->buckets, 16);
        cache->bucket = pool_take_zeroed(m, cache->buckets * sizeof line);
        EACH(kept, cache->lines)
            line_link(cache, *kept);
    }
    line = pool_take(m, sizeof *line);
    *line = (Line){address, region, .position = cache->lines.count};
    view_copy(&line->filled, &c->view);
    memcpy(line->bytes, AT(address), LINE_BYTES);
    memory_read(m, op, region, span_of(address, LINE_BYTES));
    PUSH(m, cache->lines, line);
    line_link(cache, line);
    return line;
}

static void line_set_dirty(Core *c, Line *line, bool dirty)
{
    Cache *cache = &c->cache;
    if (dirty && !line->dirty) {
        line->dirty_position = cache->dirty.count;
        PUSH(c->m, cache->dirty, line);
    } else if (!dirty && line->dirty) {
        Line *last = cache->dirty.item[--cache->dirty.count];
        cache->dirty.item[last->dirty_position = line->dirty_position] = last;
    }
    line->dirty = dirty;
}

static void line_unlink(Core *c, Line *line)
{
    Cache *cache = &c->cache;
    Line **link = bucket_of(cache, line->address), *last = cache->lines.item[--cache->lines.count];
    while (*link != line)
        link = &(*link)->next;
    *link = line->next;
    cache->lines.item[last->position = line->position] = last;
    line_set_dirty(c, line, false);
}

static void line_free(Machine *m, Line *line)
{
    EACH(store, line->stores)
        op_release(m, store->op);
    VECTOR_FREE(m, line->stores);
    view_drop(m, &line->filled);
    pool_give(m, line, sizeof *line);
}

static uint64_t mask_of(uint64_t offset, uint64_t length)
{
    return (length < LINE_BYTES ? ((uint64_t)1 << length) - 1 : UINT64_MAX) << offset;
}

/* Takes the lowest run of set bits out of *mask, as a span of the line. */
static Span take_run(const Line *line, uint64_t *mask)
{
    uint64_t offset = __builtin_ctzll(*mask), rest = ~(*mask >> offset);
    uint64_t length = rest ? __builtin_ctzll(rest) : LINE_BYTES;
    *mask &= ~mask_of(offset, length);
    return span_of(line->address + offset, length);
}

static Op *last_store(const Line *line)
{
    return line->stores.item[line->stores.count - 1].op;
}

static void line_write_back(Machine *m, Line *line)
{
    if (line->region->info.freed)
        return;
    EACH(store, line->stores)
        for (uint64_t mask = store->mask; mask;)
            record_write(m, store->op, line->region, take_run(line, &mask));
    memcpy(AT(line->address), line->bytes, line_length(line));
    memory_written(m, last_store(line), line->region, span_of(line->address, line_length(line)));
}

static void cache_load(Core *c, Op *op, Region *region, uint8_t *out)
{
    Range range = span_hull(op->info.source);
    bool undefined = false;
    op->cached = true;
    for (uint64_t address = range.low, end; address < range.high; address = end) {
        Line *line = line_fill(c, op, region, ALIGN_DOWN(address, LINE_BYTES));
        end = MIN(line->address + LINE_BYTES, range.high);
        memcpy(op->info.bytes, line->bytes, LINE_BYTES);
        memcpy(out + (address - range.low), line->bytes + address % LINE_BYTES, end - address);
        undefined |= check_read(c->m, op, region, span_of(address, end - address), &line->filled);
    }
    if (undefined)
        check_defined(c->m, op, region, op->info.source);
}

/* Each line is flushed by itself, so each gets an operation of its own. `op` lies within one line. */
static void cache_store(Core *c, Op *op, Region *region, const uint8_t *data)
{
    Machine *m = c->m;
    Span span = op->info.target;
    uint64_t offset = span.address % LINE_BYTES, mask = mask_of(offset, span.length);
    Line *line = line_fill(c, op, region, span.address - offset);
    bool changes = memcmp(line->bytes + offset, data, span.length);
    op->cached = true;
    op->repeats = !changes && !memcmp(AT(span.address), data, span.length);
    op->done = (Epoch){c->view.base + LANE_FLUSH, NEVER};
    memcpy(line->bytes + offset, data, span.length);
    memcpy(op->info.bytes, line->bytes, LINE_BYTES);
    check_cached_store(m, op, region);
    size_t kept = 0;
    EACH(store, line->stores) {
        bool replaced = store->mask && !(store->mask &= ~mask);
        if (replaced && store->op->early_reader && !op->early_reader)
            op->early_reader = op_hold(store->op->early_reader);
        /* A replaced store that an eviction has put on record must still end at the flush. */
        if (store->mask || store->op->references > 1)
            line->stores.item[kept++] = *store;
        else
            op_release(m, store->op);
    }
    line->stores.count = kept;
    PUSH(m, line->stores, ((LineStore){mask, op_hold(op)}));
    line_set_dirty(c, line, true);
    if (changes)
        spin_note_progress(c);
    if (region->info.kind == REGION_RING)
        ring_written(m, op, region, span, data);
}

static void line_flush(Core *c, Line *line)
{
    Machine *m = c->m;
    bool dirty = line->dirty;
    line_unlink(c, line);
    if (line->stores.count && !line->region->info.freed) {
        uint64_t untouched_bytes = mask_of(0, line_length(line));
        c->cache.flushes++;
        EACH(store, line->stores) {
            Op *reader = store->op->early_reader;
            /* The flush waited on someone who could only proceed because the line happened to be evicted. */
            if (reader && store->mask && view_knows(&c->view, reader->done))
                report(m, CAUSE_FLAG_NEEDED_EVICTION, SEVERITY_ERROR, store->op, reader, store->op->info.target);
            store->op->done.tick = c->cache.flushes;
            store->op->flushed_at = c->view.local[LANE_S];
            untouched_bytes &= ~store->mask;
        }
        while (untouched_bytes)
            check_line_hold(m, last_store(line), line->region, take_run(line, &untouched_bytes), &line->filled);
    }
    if (dirty) {
        PUSH(m, c->cache.leaving, line);
        task_set_ready(m, &c->task[LANE_FLUSH], true);
    } else {
        line_free(m, line);
    }
}

static void cache_flush(Core *c, Range range)
{
    Cache *cache = &c->cache;
    if ((range.high - range.low) / LINE_BYTES > cache->lines.count) {
        for (size_t index = cache->lines.count; index--;) {
            Line *line = cache->lines.item[index];
            if (ranges_meet(range, (Range){line->address, line->address + LINE_BYTES}))
                line_flush(c, line);
        }
        return;
    }
    for (uint64_t address = range.low; address < range.high; address = ALIGN_DOWN(address, LINE_BYTES) + LINE_BYTES) {
        Line *line = line_find(cache, ALIGN_DOWN(address, LINE_BYTES));
        if (line)
            line_flush(c, line);
    }
}

/* Flushes either the lines that hold stores or the others. */
static void cache_flush_lines(Core *c, bool stored)
{
    for (size_t index = c->cache.lines.count; index--;)
        if ((c->cache.lines.item[index]->stores.count > 0) == stored)
            line_flush(c, c->cache.lines.item[index]);
}

static void cache_land(Core *c, size_t index)
{
    Cache *cache = &c->cache;
    Line *line = cache->leaving.item[index];
    cache->leaving.item[index] = cache->leaving.item[--cache->leaving.count];
    task_set_ready(c->m, &c->task[LANE_FLUSH], cache->leaving.count);
    line_write_back(c->m, line);
    line_free(c->m, line);
}

/* The core's own reads see its flushes at once. A long backlog lands too, to keep this search short. */
static void cache_land_range(Core *c, Range range)
{
    enum { LONG_BACKLOG = 256 };
    for (size_t index = c->cache.leaving.count; index--;) {
        uint64_t address = c->cache.leaving.item[index]->address;
        if (index >= LONG_BACKLOG || ranges_meet(range, (Range){address, address + LINE_BYTES}))
            cache_land(c, index);
    }
}

static void cache_complete_flushes(Core *c)
{
    cache_land_range(c, (Range){0, UINT64_MAX});
    c->view.local[LANE_FLUSH] = c->cache.flushes;
}

/* An eviction changes memory but orders nothing: the line's stores still count as unflushed. */
static void cache_evict(Core *c, size_t index)
{
    Line *line = c->cache.dirty.item[index];
    line_set_dirty(c, line, false);
    line_write_back(c->m, line);
}
