/* Operations, lists of them, and the spans of bytes that they touch. */

/* In pieces, which compile to plain stores. All at once is a string instruction that is slow to start. */
static inline Op *op_blank(Machine *m)
{
    enum { PIECE = 64 };
    char *bytes = pool_take(m, sizeof(Op));
#pragma GCC unroll 16
    for (size_t at = 0; at < sizeof(Op); at += PIECE)
        memset(bytes + at, 0, MIN(PIECE, sizeof(Op) - at));
    return (Op *)bytes;
}

static Op *op_new(Machine *m, int kind, int actor, int64_t site, const View *view, int lane)
{
    Op *op = op_blank(m);
    op->references = 1;
    op->info.kind = kind;
    op->info.actor = actor;
    op->info.lane = lane;
    op->info.site = site;
    op->info.serial = ++m->serial;
    view_copy(&op->view, view);
    op->issued = (Epoch){view->base, view->local[0]};
    op->done = (Epoch){view->base + lane, view->local[lane]};
    return op;
}

/* A second identity, for a part of an operation that is judged differently. */
static Op *op_twin(Machine *m, const Op *op)
{
    Op *twin = pool_take(m, sizeof *twin);
    *twin = (Op){.info = op->info, .references = 1, .issued = op->issued, .done = op->done};
    view_copy(&twin->view, &op->view);
    return twin;
}

static inline Op *op_hold(Op *op)
{
    if (op)
        op->references++;
    return op;
}

static void op_free(Machine *m, Op *op)
{
    clock_release(m, op->view.clock);
    op_release(m, op->early_reader);
    op_release(m, op->arrival);
    VECTOR_FREE(m, op->remaining);
    VECTOR_FREE(m, op->operands);
    pool_give(m, op, sizeof *op);
}

static inline void op_release(Machine *m, Op *op)
{
    if (op && !--op->references)
        op_free(m, op);
}

static void op_assign(Machine *m, Op **slot, Op *op)
{
    op_hold(op);
    op_release(m, *slot);
    *slot = op;
}

static void list_append(OpList *list, Op *op)
{
    op->next = NULL;
    *(list->head ? &list->tail->next : &list->head) = op;
    list->tail = op;
}

static Op *list_take(OpList *list)
{
    Op *op = list->head;
    if (op)
        list->head = op->next;
    return op;
}

static inline Span span_of(uint64_t address, uint64_t length)
{
    return (Span){address, length, length, 1};
}

static inline Range span_hull(Span span)
{
    return (Range){span.address, span.address + (span.rows - 1) * span.stride + span.length};
}

static bool span_holds(Span span, uint64_t address)
{
    return span.rows && address >= span.address && address < span_hull(span).high &&
           (span.stride <= span.length || (address - span.address) % span.stride < span.length);
}

static inline bool ranges_meet(Range a, Range b)
{
    return a.low < b.high && b.low < a.high;
}

static bool all_bytes_are(const uint8_t *bytes, uint64_t length, uint8_t value)
{
    return !length || (bytes[0] == value && !memcmp(bytes, bytes + 1, length - 1));
}
