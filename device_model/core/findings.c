/* What the model tells Python: findings, one per cause and pair of call sites, and the journal. */

static AccessInfo describe(Op *op, Op *other, uint64_t address)
{
    bool writes = span_holds(op->info.target, address);
    if (op->info.kind == OP_VECTOR)
        for (int index = 0; index < op->info.detail; index++)
            writes |= span_holds(op->operands.item[index], address);
    bool flushed =
        op->done.tick != NEVER && (!other || view_knows(&other->view, (Epoch){op->issued.lane, op->flushed_at}));
    return (AccessInfo){op->info, writes || op->info.kind == OP_STORE, flushed,
                        other && view_knows(&op->view, other->issued)};
}

static bool same_call(const AccessInfo *access, const Op *op)
{
    return access->op.site == op->info.site && access->op.kind == op->info.kind;
}

static bool is_about(const FindingInfo *finding, const Op *first, const Op *second)
{
    const AccessInfo *access = finding->access;
    if (!first)
        return finding->accesses == 1 && same_call(access, second);
    return finding->accesses == 2 && ((same_call(access, first) && same_call(access + 1, second)) ||
                                      (same_call(access, second) && same_call(access + 1, first)));
}

/* Returns the finding if it is new, for the caller to fill in. `first` may be NULL. */
static FindingInfo *report(Machine *m, int cause, int severity, Op *first, Op *second, Span place)
{
    Port *port = &m->port;
    /* Two copies can meet once for each block, in either order, and still count as one meeting. */
    uint64_t serial = first ? MAX(first->info.serial, second->info.serial) : second->info.serial;
    port->errors += severity == SEVERITY_ERROR;
    for (int index = 0; index < port->findings; index++) {
        FindingInfo *finding = &port->finding[index];
        if (finding->cause != cause || finding->severity != severity || !is_about(finding, first, second))
            continue;
        if (finding->last_serial != serial)
            finding->count++;
        else if (finding->count == 1 && finding->address + finding->length == place.address)
            finding->length += place.length;
        finding->last_serial = serial;
        finding->both_orders |= first && !same_call(finding->access, first);
        return NULL;
    }
    if ((size_t)port->findings == m->finding_room)
        port->finding = pool_grow(m, port->finding, &m->finding_room, sizeof *port->finding);
    FindingInfo *finding = &port->finding[port->findings++];
    *finding = (FindingInfo){cause, severity, 0, 1, serial, place.address, place.length};
    if (first)
        finding->access[finding->accesses++] = describe(first, second, place.address);
    finding->access[finding->accesses++] = describe(second, first, place.address);
    return finding;
}

static FindingInfo *with_numbers(FindingInfo *finding, int64_t expected, int64_t found)
{
    if (finding)
        finding->expected = expected, finding->found = found;
    return finding;
}

static FindingInfo *report_error(Machine *m, int cause, Op *op, Span place, int64_t expected, int64_t found)
{
    return with_numbers(report(m, cause, SEVERITY_ERROR, NULL, op, place), expected, found);
}

/* Clock ticks have 31 bits, and no lane ticks more often than operations are made. */
static inline bool check_step_limit(Machine *m, Op *op)
{
    uint64_t limit = MIN(m->port.step_limit, NEVER / 2);
    if (op->info.serial <= limit)
        return true;
    report_error(m, CAUSE_STEP_LIMIT, op, (Span){0}, limit, 0);
    m->faulted = true;
    return false;
}

static void sample(FindingInfo *finding, const uint8_t *seen, const uint8_t *intended)
{
    uint64_t start = 0;
    while (start < finding->length && seen[start] == intended[start])
        start++;
    start = start < finding->length ? ALIGN_DOWN(start, SAMPLE_BYTES) : 0;
    finding->found = start;
    finding->samples = MIN(finding->length - start, SAMPLE_BYTES);
    memcpy(finding->seen, seen + start, finding->samples);
    memcpy(finding->intended, intended + start, finding->samples);
}

static inline void journal(Machine *m, int what, const Op *op, Span span, uint64_t other)
{
    Port *port = &m->port;
    if (!(port->journal_mask & what))
        return;
    if (port->journal_length == m->journal_room)
        port->journal = pool_grow(m, port->journal, &m->journal_room, sizeof *port->journal);
    uint64_t extent = span.rows ? span_hull(span).high - span.address : 0;
    port->journal[port->journal_length++] =
        (JournalEntry){what, m->task, port->steps, span.address, extent, other, op->info};
}

static void journal_issued(Machine *m, const Op *op)
{
    journal(m, JOURNAL_ISSUED, op, (Span){0}, 0);
}
