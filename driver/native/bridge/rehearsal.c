/* What would the kernel do if its present read gave some other value? A rehearsal finds out: it runs the guest
   on, with the model frozen and all writes kept aside, and then puts the guest back as it was. */

enum {
    LARGEST_FLAG_READ = 4096,
    MOST_NOTES = 256,
    NOTE_BYTES = 4 * LARGEST_FLAG_READ,
    /* One pass of a spin loop, from a read to the next fresh read of the same bytes, stays within these. */
    REQUESTS_PER_PASS = 1024,
    WRITES_PER_PASS = 4,
    STEPS_PER_PASS = 200000,
    /* The first passes may still change memory: they enter the loop, and relay the flag. */
    SETTLING_PASSES = 2
};

/* The read's bytes; or, if there are none, a byte that fills them and all else that its site reads. */
typedef struct { const uint8_t *bytes; uint8_t filler; } Guess;

/* A write that is kept aside. `relayed`: its bytes came from global memory by copies alone. */
typedef struct { Extent extent; uint8_t *bytes; bool relayed; } Note;

static struct {
    Request read;
    Guess guess;
    int passes, requests, writes, notes;
    bool refreshed, uncached, looked_at_copy, met_a_poll;
    uint64_t first_path, last_path;
    uint64_t compared[2]; /* in the last pass, and in the one before */
    size_t bytes_used;
    Note note[MOST_NOTES];
    uint8_t bytes[NOTE_BYTES];
} stage;

/* A symmetric address and the core's own are the same bytes. */
static Extent own_extent(const Kernel *k, uint64_t address, uint64_t length)
{
    const sqekit_seat *seat = &k->in.seat;
    uint64_t offset = address - k->in.arena - seat->pes * seat->heap_bytes;
    return (Extent){offset < seat->heap_bytes ? k->in.arena + seat->pe * seat->heap_bytes + offset : address, length};
}

static bool is_ub(const Kernel *k, uint64_t address)
{
    return address - k->in.seat.ub < k->in.seat.ub_bytes;
}

static void copy_overlap(Extent to, uint8_t *target, Extent from, const uint8_t *source)
{
    uint64_t start = MAX(to.start, from.start), end = MIN(to.start + to.length, from.start + from.length);
    if (start < end)
        memcpy(target + (start - to.start), source + (start - from.start), end - start);
}

/* Returns whether any of the bytes were relayed. */
static bool apply_notes(Extent extent, uint8_t *bytes)
{
    bool relayed = false;
    for (const Note *note = stage.note; note < stage.note + stage.notes; note++) {
        copy_overlap(extent, bytes, note->extent, note->bytes);
        relayed |= note->relayed && meets(extent, note->extent);
    }
    return relayed;
}

static int visible_bytes(Kernel *k, uint64_t address, uint64_t length, uint8_t *out)
{
    int found = model.core_peek(k->in.core, address, length, (char *)out);
    if (k->rehearsing && !(found & PEEK_UNREACHABLE))
        apply_notes(own_extent(k, address, length), out);
    return found;
}

/* Each of the next functions returns false when the kernel is seen to do more than wait. */

static bool pretend_write(Kernel *k, uint64_t address, uint64_t length, const uint8_t *bytes, bool relayed)
{
    Extent extent = own_extent(k, address, length);
    bool global = !is_ub(k, address);
    if (model.core_peek(k->in.core, address, length, NULL) & PEEK_UNREACHABLE)
        return false;
    if (global && !relayed && meets(extent, own_extent(k, stage.read.source, stage.read.length)))
        return false;
    Note *same = NULL;
    for (Note *note = stage.note; note < stage.note + stage.notes; note++)
        if (note->extent.start == extent.start && note->extent.length == length)
            same = note;
    bool changes = !same || memcmp(same->bytes, bytes, length);
    if (global && (++stage.writes > WRITES_PER_PASS || (changes && stage.passes >= SETTLING_PASSES)))
        return false;
    if (!same) {
        if (stage.notes == MOST_NOTES || length > NOTE_BYTES - stage.bytes_used)
            return false;
        same = &stage.note[stage.notes++];
        *same = (Note){extent, stage.bytes + stage.bytes_used};
        stage.bytes_used += length;
    }
    for (Note *note = stage.note; note < stage.note + stage.notes; note++) {
        copy_overlap(note->extent, note->bytes, extent, bytes);
        note->relayed &= relayed || !meets(note->extent, extent);
    }
    same->relayed = relayed;
    return true;
}

static bool repeats_the_read(const Request *request)
{
    const Request *read = &stage.read;
    return request->what == read->what && request->source == read->source && request->length == read->length &&
           request->rows == read->rows;
}

static void apply_guess(const Request *request, uint64_t row, uint8_t *bytes)
{
    if (stage.guess.bytes && repeats_the_read(request))
        memcpy(bytes, stage.guess.bytes + row * request->length, request->length);
    else if (!stage.guess.bytes && (repeats_the_read(request) || request->site == stage.read.site))
        memset(bytes, stage.guess.filler, request->length);
}

static bool pretend_load(Kernel *k, const Request *load)
{
    if (model.core_peek(k->in.core, load->source, load->length, load->bytes) & PEEK_UNREACHABLE)
        return false;
    stage.looked_at_copy |= apply_notes(own_extent(k, load->source, load->length), load->bytes);
    apply_guess(load, 0, load->bytes);
    return true;
}

/* A row's bytes as a copy finds them, past the cache. */
static bool copied_bytes(Kernel *k, const Request *copy, uint64_t row, uint8_t *out)
{
    Extent source = own_extent(k, copy->source + row * copy->source_stride, copy->length);
    if (model.core_peek(k->in.core, source.start, source.length, NULL) & PEEK_UNREACHABLE)
        return false;
    memcpy(out, AT(source.start), source.length);
    return true;
}

static bool pretend_copy(Kernel *k, const Request *copy)
{
    uint8_t bytes[LARGEST_FLAG_READ];
    if (copy->length * copy->rows > sizeof bytes)
        return false;
    for (uint64_t row = 0; row < copy->rows; row++) {
        uint64_t source = copy->source + row * copy->source_stride;
        bool relayed = false;
        if (copy->what == DO_fill) {
            for (uint64_t at = 0; at < copy->length; at++)
                bytes[at] = copy->value >> at % sizeof copy->value * 8;
        } else {
            if (!copied_bytes(k, copy, row, bytes))
                return false;
            relayed = apply_notes(own_extent(k, source, copy->length), bytes) || !is_ub(k, source);
            apply_guess(copy, row, bytes);
        }
        if (!pretend_write(k, copy->target + row * copy->target_stride, copy->length, bytes, relayed))
            return false;
    }
    return true;
}

static bool pretend(Kernel *k, const Request *request)
{
    switch (request->what) {
    case DO_load:
        return pretend_load(k, request);
    case DO_store:
        return pretend_write(k, request->target, request->length, request->bytes, false);
    case DO_copy:
    case DO_fill:
        return pretend_copy(k, request);
    case DO_dcci:
        stage.refreshed |= own_extent(k, request->target, 1).start / LINE_BYTES ==
                           own_extent(k, stage.read.source, 1).start / LINE_BYTES;
        return true;
    case DO_dcci_all:
        return stage.refreshed = true;
    case DO_set_flag:
    case DO_wait_flag:
    case DO_pipe_barrier:
    case DO_fence:
    case DO_print:
        return true;
    default:
        return false;
    }
}

static struct { Kernel kernel; uint8_t *bytes; size_t room; } saved;

static void rehearsal_begin(Kernel *k, Guess guess)
{
    Extent globals = k->in.library->globals;
    size_t stack = k->stack_top - k->stack_pointer;
    if (saved.room < stack + globals.length)
        saved.bytes = allocated(saved.bytes, saved.room = 2 * (stack + globals.length));
    saved.kernel = *k;
    memcpy(saved.bytes, k->stack_pointer, stack);
    memcpy(saved.bytes + stack, AT(globals.start), globals.length);
    stage.read = k->request, stage.guess = guess;
    stage.passes = stage.requests = stage.writes = stage.notes = stage.bytes_used = 0;
    stage.refreshed = stage.looked_at_copy = stage.met_a_poll = false;
    stage.uncached = model.core_peek(k->in.core, k->request.source, 1, NULL) & PEEK_UNCACHEABLE;
    path = 0;
    k->rehearsing = true;
}

static void rehearsal_end(Kernel *k)
{
    *k = saved.kernel;
    Extent globals = k->in.library->globals;
    size_t stack = k->stack_top - k->stack_pointer;
    memcpy(k->stack_pointer, saved.bytes, stack);
    memcpy(AT(globals.start), saved.bytes + stack, globals.length);
}

/* A rehearsal has a budget of its own. The clock that the kernel can read runs on all the same. */
static void grant_steps(Kernel *k)
{
    k->in.max_steps += STEPS_PER_PASS - k->steps_left;
    k->steps_left = STEPS_PER_PASS;
}

/* Whether the kernel, given this value, comes back to read it afresh that many times, and does nothing else. */
static bool spins(Kernel *k, Guess guess, int passes)
{
    rehearsal_begin(k, guess);
    grant_steps(k);
    while (stage.passes < passes && stage.requests++ < REQUESTS_PER_PASS && pretend(k, &k->request)) {
        guest_resume(k);
        stage.met_a_poll |= k->request.site < k->reader_count && k->readers[k->request.site].is_poll;
        bool afresh = stage.read.what == DO_copy ? stage.looked_at_copy : stage.refreshed || stage.uncached;
        if (afresh && repeats_the_read(&k->request)) {
            stage.first_path = stage.passes++ ? stage.first_path : path;
            stage.last_path = path, path = 0;
            stage.compared[1] = stage.compared[0], stage.compared[0] = comparisons, comparisons = 0;
            stage.requests = stage.writes = stage.refreshed = stage.looked_at_copy = 0;
            grant_steps(k);
        }
    }
    rehearsal_end(k);
    return stage.passes == passes;
}

/* Whether the load's next step is a store to the same bytes, and if so what it stores. */
static bool stores_back(Kernel *k, uint8_t filler, uint8_t *out)
{
    rehearsal_begin(k, (Guess){NULL, filler});
    grant_steps(k);
    pretend(k, &k->request);
    guest_resume(k);
    const Request *next = &k->request;
    bool stores = next->what == DO_store && next->target == stage.read.source && next->length == stage.read.length;
    if (stores)
        memcpy(out, next->bytes, next->length);
    rehearsal_end(k);
    return stores;
}

/* clang++ sets a bit-field by loading its group and storing it. Some bits are then fixed, and the rest pass. */
static bool sets_a_bit_field(Kernel *k)
{
    uint8_t from_zeros[LINE_BYTES], from_ones[LINE_BYTES], fixed = 0, mixed = 0;
    if (k->request.length > LINE_BYTES || !stores_back(k, 0x00, from_zeros) || !stores_back(k, 0xFF, from_ones))
        return false;
    for (uint64_t at = 0; at < k->request.length; at++) {
        fixed |= ~(from_zeros[at] ^ from_ones[at]);
        mixed |= from_zeros[at] & ~from_ones[at];
    }
    return fixed && !mixed;
}
