/* The asynchronous pipes V, MTE2 and MTE3. Work starts in order, may end in any order, and retires in
   order, which is when a set fires. */

static bool is_work(const Op *op)
{
    return op->info.kind == OP_COPY_IN || op->info.kind == OP_COPY_OUT || op->info.kind == OP_VECTOR;
}

static void pipe_issue(Core *c, int index, Op *op)
{
    Pipe *pipe = &c->pipe[index];
    if (is_work(op))
        op->done.tick = ++pipe->ticks;
    pipe->backlog++;
    pipe->barriers += op->info.kind == OP_PIPE_BARRIER;
    list_append(&pipe->queued, op_hold(op));
    pipes_advance(c);
}

static bool event_take(Core *c, int event, View *view)
{
    Op *set = list_take(&c->event[event].fired);
    if (set)
        view_join(c->m, view, &set->view);
    op_release(c->m, set);
    return set;
}

static void pipe_retire(Core *c, int index)
{
    Pipe *pipe = &c->pipe[index];
    Op *op = list_take(&pipe->started);
    pipe->backlog--;
    view_join(c->m, &pipe->done, &op->view);
    if (op->info.kind == OP_SET_FLAG) {
        view_drop(c->m, &op->view);
        view_copy(&op->view, &pipe->done);
        list_append(&c->event[op->info.detail].fired, op);
        return;
    }
    pipe->done.local[index] = op->done.tick;
    op_release(c->m, op);
}

static bool pipe_start(Core *c, int index)
{
    Machine *m = c->m;
    Pipe *pipe = &c->pipe[index];
    Op *op = pipe->queued.head;
    int kind = op->info.kind;
    if (kind == OP_WAIT_FLAG ? !event_take(c, op->info.detail, &pipe->start)
                             : kind == OP_PIPE_BARRIER && pipe->started.head)
        return false;
    list_take(&pipe->queued);
    if (kind == OP_PIPE_BARRIER) {
        view_join(m, &pipe->start, &pipe->done);
        view_join(m, &pipe->barrier, &pipe->done);
        pipe->barriers--;
    }
    if (kind == OP_WAIT_FLAG || kind == OP_PIPE_BARRIER) {
        pipe->backlog--;
        op_release(m, op);
        return true;
    }
    view_join(m, &op->view, &pipe->start);
    if (kind == OP_VECTOR && m->config.vector_in_order)
        op->view.local[LANE_V] = op->done.tick - 1;
    pipe->in_flight += is_work(op);
    op->landed = !is_work(op);
    list_append(&pipe->started, op);
    return true;
}

static void pipes_advance(Core *c)
{
    for (bool moved = true; moved;) {
        moved = false;
        for (int index = LANE_V; index < PIPES; index++) {
            Pipe *pipe = &c->pipe[index];
            for (; pipe->started.head && pipe->started.head->landed; moved = true)
                pipe_retire(c, index);
            while (pipe->queued.head && pipe_start(c, index))
                moved = true;
        }
    }
    for (int index = LANE_V; index < PIPES; index++)
        task_set_ready(c->m, &c->task[index], c->pipe[index].in_flight);
}

static bool pipes_idle(const Core *c)
{
    return !(c->pipe[LANE_V].backlog | c->pipe[LANE_MTE2].backlog | c->pipe[LANE_MTE3].backlog);
}

static void list_discard(Machine *m, OpList *list)
{
    while (list->head)
        op_release(m, list_take(list));
}

/* For a launch that is given up: its unfinished work never happens, and counts as over. */
static void pipes_discard(Core *c)
{
    for (int index = LANE_V; index < PIPES; index++) {
        Pipe *pipe = &c->pipe[index];
        list_discard(c->m, &pipe->queued);
        list_discard(c->m, &pipe->started);
        pipe->backlog = pipe->in_flight = pipe->barriers = 0;
        pipe->done.local[index] = pipe->ticks;
        task_set_ready(c->m, &c->task[index], false);
    }
    for (Event *event = c->event; event < c->event + EVENTS; event++) {
        list_discard(c->m, &event->fired);
        event->sets = event->waits = 0;
    }
}

static Op *next_in_flight(Op *op)
{
    while (op && op->landed)
        op = op->next;
    return op;
}

static Op *pipe_in_flight(Core *c, int pipe, uint64_t index)
{
    Op *op = next_in_flight(c->pipe[pipe].started.head);
    while (index--)
        op = next_in_flight(op->next);
    return op;
}

/* Each copy in flight adds its own variants, oldest copy first. */
static uint64_t pipe_variants(Core *c, int pipe)
{
    uint64_t variants = 0;
    for (Op *op = pipe_in_flight(c, pipe, 0); op && pipe != LANE_V; op = next_in_flight(op->next))
        variants += transfer_variants(c->m, op);
    return MAX(variants, 1);
}

/* Python does the arithmetic once this returns. A result made only of undefined bytes is undefined. */
static void check_vector(Core *c, Op *op)
{
    Machine *m = c->m;
    Span *outputs = op->operands.item, *inputs = outputs + op->info.detail, *end = outputs + op->operands.count;
    bool undefined = inputs < end;
    for (Span *span = inputs; span < end; span++)
        if (!check_read(m, op, c->ub, *span, NULL) ||
            (undefined && undefined_bytes(m, c->ub, span_of(span->address, 1)) == 0))
            undefined = false;
    for (Span *span = inputs; span < end && undefined; span++)
        undefined = undefined_bytes(m, c->ub, *span) == span->length * span->rows;
    for (Span *span = outputs; span < inputs; span++) {
        check_write(m, op, c->ub, *span, (Span){0});
        if (undefined)
            shadow_visit(&(Access){m, op, &op->view, c->ub, undefine_rule}, *span);
    }
}

static int pipe_run(Core *c, int pipe, Op *op, uint64_t variant)
{
    bool computes = pipe == LANE_V && !op->target;
    if (computes)
        check_vector(c, op), op->landed = true;
    else
        transfer_land(c->m, c, op, variant);
    if (op->landed) {
        c->pipe[pipe].in_flight--;
        pipes_advance(c);
        core_update(c);
    }
    return computes ? NEXT(NEXT_VECTOR, c->actor) : NEXT_CONTINUE;
}

static int pipe_step(Core *c, int pipe, uint64_t variant)
{
    Op *op = pipe_in_flight(c, pipe, 0);
    for (; variant >= transfer_variants(c->m, op); op = next_in_flight(op->next))
        variant -= transfer_variants(c->m, op);
    return pipe_run(c, pipe, op, variant);
}
