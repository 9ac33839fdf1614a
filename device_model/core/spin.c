/* Parking. A poll waits for a write to its bytes. A loop that keeps reading unchanged memory is parked
   too, but it may be a bounded loop, so it is only given up after many passes with all else idle. */

enum { MOST_WATCHES = 256, FEWEST_IDLE_ROUNDS = 4, FLAG_PASSES = 2000, PLAIN_PASSES = 2000000 };
enum { FEWEST_PASSES_TO_GIVE_UP = 16, MOST_UB_LOADS = 1000000 };

static void watch_add(Core *c, Region *region, Range range)
{
    Machine *m = c->m;
    int device = region->info.device;
    bool listed = false;
    EACH(watched, c->spin.devices)
        listed |= *watched == device;
    if (!listed)
        PUSH(m, c->spin.devices, device);
    if (++c->spin.watches > MOST_WATCHES) {
        if (listed && c->spin.watches > MOST_WATCHES + 1)
            return;
        range = (Range){0, UINT64_MAX};
    }
    PUSH(m, m->device[device].watches, ((Watch){range, c}));
}

static void watch_clear(Core *c)
{
    EACH(watched, c->spin.devices) {
        Device *device = &c->m->device[*watched];
        size_t kept = 0;
        EACH(watch, device->watches)
            if (watch->core != c)
                device->watches.item[kept++] = *watch;
        device->watches.count = kept;
    }
    c->spin.devices.count = c->spin.watches = 0;
}

static void unpark(Core *c)
{
    c->spin.parked = false;
    if (c->waiting && c->waiting == c->poll)
        op_assign(c->m, &c->waiting, NULL);
    task_set_ready(c->m, &c->task[LANE_S], c->active && !c->waiting);
}

static void spin_disturb(Core *c)
{
    c->spin.disturbed = true;
    c->spin.idle_passes = 0;
    if (c->spin.parked)
        unpark(c);
}

static bool holds_wanted(const Core *c)
{
    return !memcmp(AT(c->poll->info.source.address), c->wanted, c->poll->info.source.length);
}

static bool awaits_other_bytes(const Core *c)
{
    return c->poll && c->waiting == c->poll && c->wanted && !holds_wanted(c);
}

static void watchers_wake(Machine *m, Op *op, Region *region, Range range)
{
    if (op->repeats && !op->cached)
        return;
    EACH(watch, m->device[region->info.device].watches)
        if (ranges_meet(watch->range, range) && !awaits_other_bytes(watch->core))
            spin_disturb(watch->core);
}

/* A loop that read only flags, went on with all else idle, and ends though none has changed, has timed out. */
static void spin_leave(Core *c)
{
    Spin *spin = &c->spin;
    if (spin->idle_passes >= FEWEST_PASSES_TO_GIVE_UP && !spin->on_data && c->m->config.check)
        report_error(c->m, CAUSE_GAVE_UP, spin->anchor, spin->anchor->info.source, 0, spin->idle_passes);
    spin->idle_passes = 0;
}

static void spin_forget(Core *c)
{
    spin_leave(c);
    op_assign(c->m, &c->spin.anchor, NULL);
    c->spin.watching = false;
    c->spin.patience = 0;
    watch_clear(c);
}

static void spin_note_progress(Core *c)
{
    c->m->idle_passes = c->m->idle_rounds = 0;
    if (!c->spin.anchor)
        return;
    spin_forget(c);
    if (c->spin.parked)
        unpark(c);
}

/* Brent's cycle search over the core's reads. The first return to the anchor starts watching what the
   pass reads; the next one parks the core, if none of that has changed. */
static void spin_note_read(Core *c, Op *op, Region *region)
{
    Spin *spin = &c->spin;
    Range range = span_hull(op->info.source);
    Op *anchor = spin->anchor;
    if (anchor && anchor->info.site == op->info.site && anchor->info.source.address == range.low) {
        spin->parked = spin->watching && !spin->disturbed;
        if (!spin->parked)
            watch_clear(c);
        spin->watching = true;
        spin->disturbed = false;
        spin->since = 0;
    } else if (!anchor || ++spin->since > spin->patience) {
        spin_leave(c);
        op_assign(c->m, &spin->anchor, op);
        spin->patience = 2 * spin->patience + 1;
        spin->since = 0;
        spin->watching = spin->on_flags = spin->on_data = false;
        spin->hull = range;
        watch_clear(c);
    }
    if (range.low < spin->hull.low || range.high > spin->hull.high) {
        spin->hull = (Range){MIN(spin->hull.low, range.low), MAX(spin->hull.high, range.high)};
        c->m->idle_passes = c->m->idle_rounds = 0;
    }
    spin->on_flags |= op->info.flags;
    spin->on_data |= !op->info.flags && !spin->idle_passes;
    if (spin->watching && !spin->parked)
        watch_add(c, region, range);
}

/* Only a core's own operations change its UB, so a loop of nothing but one load cannot end. */
static void spin_note_ub_load(Core *c, Op *op)
{
    __typeof__(c->spin.ub_load) *last = &c->spin.ub_load;
    bool again =
        last->tick + 1 == op->issued.tick && last->site == op->info.site && last->address == op->info.source.address;
    *last = (__typeof__(*last)){op->info.site, op->info.source.address, again ? last->count + 1 : 0, op->issued.tick};
    if (last->count == MOST_UB_LOADS) {
        report_error(c->m, CAUSE_UB_SPIN, op, op->info.source, 0, MOST_UB_LOADS);
        c->m->faulted = true;
    }
}

static bool is_spinning(const Core *c)
{
    return c->spin.parked && !c->waiting && !c->m->device[c->device].lost;
}

/* With all else idle, gives parked loops another pass. Returns false once they are taken to hang. */
static bool spinners_revive(Machine *m)
{
    uint64_t spinners = 0, allowed = FLAG_PASSES;
    EACH(core, m->cores)
        if (is_spinning(*core)) {
            spinners++;
            if (!(*core)->spin.on_flags && !m->port.errors)
                allowed = PLAIN_PASSES;
        }
    if (!spinners || (m->idle_passes > allowed && m->idle_rounds >= FEWEST_IDLE_ROUNDS))
        return false;
    m->idle_passes += spinners;
    m->idle_rounds++;
    EACH(core, m->cores)
        if (is_spinning(*core)) {
            (*core)->spin.idle_passes++;
            unpark(*core);
        }
    return true;
}
