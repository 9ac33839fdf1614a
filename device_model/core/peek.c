/* For native kernels, whose loads and stores are real: what a core would see, and what only C++ can do. */

/* What a load would give now, with no effect and no check. `out` may be NULL. It works while a poll is open. */
int core_peek(Core *c, int64_t address, int64_t length, char *out)
{
    uint64_t low = resolve(c->m, c->device, address), high = low + length;
    Region *region = region_holds(c->ub, low) ? c->ub : region_find(c->m, low);
    if (!region || region->info.freed || (region->info.kind == REGION_UB && region != c->ub) ||
        (uint64_t)length > region->info.base + region->info.size - low)
        return PEEK_UNREACHABLE;
    if (out)
        memcpy(out, AT(low), length);
    if (region == c->ub || region->info.kind == REGION_REGISTERS)
        return PEEK_UNCACHEABLE;
    int found = 0;
    for (uint64_t at = low, end; out && at < high; at = end) {
        uint64_t base = ALIGN_DOWN(at, LINE_BYTES);
        Line *line = line_find(&c->cache, base);
        end = MIN(base + LINE_BYTES, high);
        if (line && line->region == region)
            found = PEEK_CACHED;
        else {
            line = NULL;
            EACH(leaving, c->cache.leaving)
                if ((*leaving)->address == base && (*leaving)->region == region)
                    line = *leaving;
        }
        if (line)
            memcpy(out + (at - low), line->bytes + (at - base), end - at);
    }
    return found;
}

/* Whether a load of these reachable bytes would be reported as uninitialized. */
_Bool core_is_undefined(Core *c, int64_t address, int64_t length)
{
    Span span = span_of(resolve(c->m, c->device, address), length);
    Region *region = region_holds(c->ub, span.address) ? c->ub : region_find(c->m, span.address);
    return c->m->config.check && undefined_bytes(c->m, region, span) == span.length;
}

/* Accepts a poll that was a cached load, so that its line stays in the cache. It lies within one line. */
int core_poll_keep(Core *c, int age)
{
    Op *op = c->poll;
    Span span = op->info.source;
    uint64_t base = ALIGN_DOWN(span.address, LINE_BYTES);
    bool cacheable = op->source->info.kind != REGION_REGISTERS && span.address + span.length <= base + LINE_BYTES;
    if (cacheable)
        core_poll_value(c, age);
    op->info.flags = true; /* one pass of a spin loop, which is parked and given up as a loop of flag reads */
    poll_acquire(c, age);
    if (cacheable && !line_find(&c->cache, base))
        memcpy(line_fill(c, op, op->source, base)->bytes + span.address % LINE_BYTES, c->m->port.bytes, span.length);
    return conclude(c, op);
}

/* The padding of a padded copy-in: MTE2 writes the pattern from the start of each row. */
int core_fill(Core *c, int64_t site, int64_t target, int64_t length, int64_t rows, int64_t stride, uint64_t pattern)
{
    REQUIRE_RUNNING(c);
    REQUIRE(length > 0 && rows > 0 && (rows < 2 || stride >= length), REFUSED_SHAPE);
    REQUIRE(region_holds(c->ub, target), REFUSED_DIRECTION);
    Op *op = core_op(c, OP_COPY_IN, site, LANE_MTE2);
    op->info.target = (Span){target, length, rows > 1 ? stride : length, rows};
    memcpy(op->info.bytes, &pattern, sizeof pattern);
    if ((op->target = reach(c, op, &op->info.target, true)))
        pipe_issue(c, LANE_MTE2, op);
    return conclude(c, op);
}
