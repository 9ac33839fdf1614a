/* Notifies: one bit each, or on v2 a counter. The waiter is an SQE, or a stream on the host's behalf. */

static const sqe_rt_notify_v2_t *v2_entry(Machine *m, const Op *op)
{
    return op->info.kind == OP_SQE && m->config.generation == 2 ? ENTRY(op, rt_notify_v2) : NULL;
}

static Notify *notify_find(Machine *m, int device, int id)
{
    Device *owner = &m->device[device];
    EACH(notify, owner->notifies)
        if (notify->id == id)
            return notify;
    PUSH(m, owner->notifies, ((Notify){id, .view = {.base = owner->host.base}}));
    return &owner->notifies.item[owner->notifies.count - 1];
}

static Notify *notify_of(Machine *m, int device, const Op *op)
{
    int id = op->info.kind != OP_SQE ? op->info.detail
             : v2_entry(m, op)       ? v2_entry(m, op)->notify_id : ENTRY(op, rt_notify_v1)->notify_id;
    return notify_find(m, device, id);
}

/* A notify has no address, so the journal gives it one below every real one. */
static void journal_notify(Machine *m, int what, int device, const Op *op)
{
    journal(m, what, op, span_of(((uint64_t)device << 20) + notify_of(m, device, op)->id, 1), 0);
}

static bool notify_ready(Machine *m, int device, const Op *wait)
{
    const sqe_rt_notify_v2_t *entry = v2_entry(m, wait);
    uint32_t value = notify_of(m, device, wait)->value;
    if (!entry || !entry->cnt_flag)
        return value;
    if (entry->bitmap)
        return (value & entry->cnt_value) == entry->cnt_value;
    switch (entry->wait_mode_bit) {
    case SQE_NOTIFY_WAIT_MODE_V2_LESS:
        return value < entry->cnt_value;
    case SQE_NOTIFY_WAIT_MODE_V2_EQUAL:
        return value == entry->cnt_value;
    case SQE_NOTIFY_WAIT_MODE_V2_GREATER:
        return value > entry->cnt_value;
    default:
        return value >= entry->cnt_value;
    }
}

static void notify_changed(Machine *m, int device)
{
    EACH(queue, m->queues)
        if ((*queue)->device == device)
            queue_update(m, *queue);
}

static void notify_reset(Machine *m, Notify *notify)
{
    notify->value = 0;
    view_drop(m, &notify->view);
}

/* Two records before a wait count once. That matters when a further wait needs the second. */
static void notify_audit(Machine *m, int device, const Op *wait)
{
    Notify *notify = notify_of(m, device, wait);
    if (notify->record_too_early && notify->wait)
        report(m, CAUSE_LOST_RECORD, SEVERITY_ERROR, notify->wait, notify->record, (Span){0});
}

static void check_record(Machine *m, Notify *notify, Op *record)
{
    if (notify->record && !view_knows(&record->view, notify->record->done))
        report(m, CAUSE_LOST_RECORD, SEVERITY_ERROR, notify->record, record, (Span){0});
    else if (!notify->value)
        notify->record_too_early = notify->wait && !view_knows(&record->view, notify->wait->done);
    else
        notify->record_too_early = true;
    op_assign(m, &notify->record, record);
}

static void notify_take(Machine *m, int device, Op *wait, View *view)
{
    Notify *notify = notify_of(m, device, wait);
    journal_notify(m, JOURNAL_WROTE, device, wait);
    journal(m, JOURNAL_SAW, wait, (Span){0}, notify->recorded_by);
    view_join(m, view, &notify->view);
    if (!v2_entry(m, wait) || v2_entry(m, wait)->clr_flag) {
        if (notify->record && notify->recorded_by == notify->record->info.serial)
            notify_audit(m, device, wait);
        op_assign(m, &notify->wait, wait);
        notify_reset(m, notify);
    }
    notify_changed(m, device);
}

static uint32_t counted(uint32_t value, const sqe_rt_notify_v2_t *entry)
{
    switch (entry->record_mode_bit) {
    case SQE_NOTIFY_RECORD_MODE_V2_ADD:
        return value + entry->cnt_value;
    case SQE_NOTIFY_RECORD_MODE_V2_SET_BITS:
        return value | entry->cnt_value;
    case SQE_NOTIFY_RECORD_MODE_V2_CLEAR_BITS:
        return value & ~entry->cnt_value;
    default:
        return entry->cnt_value;
    }
}

static void notify_record(Machine *m, int device, Op *record)
{
    const sqe_rt_notify_v2_t *entry = v2_entry(m, record);
    Notify *notify = notify_of(m, device, record);
    bool counting = entry && entry->cnt_flag;
    journal_notify(m, JOURNAL_WROTE, device, record);
    if (m->config.check && !counting && !(entry && entry->clr_flag))
        check_record(m, notify, record);
    if (entry && entry->clr_flag) {
        op_assign(m, &notify->record, NULL);
        op_assign(m, &notify->wait, NULL);
        notify_reset(m, notify);
    } else if (counting || !notify->value) { /* a second record of a set bit tells the waiter nothing */
        View finished = record->view;
        finished.local[LANE_EXECUTE] = record->done.tick;
        view_join(m, &notify->view, &finished);
        notify->value = counting ? counted(notify->value, entry) : 1;
        notify->recorded_by = record->info.serial;
    }
    notify_changed(m, device);
    EACH(core, m->cores)
        if ((*core)->device == device && (*core)->waiting && (*core)->waiting->info.kind == OP_WAIT_NOTIFY)
            core_update(*core);
}

uint32_t notify_value(Machine *m, int device, int id)
{
    return notify_find(m, device, id)->value;
}
