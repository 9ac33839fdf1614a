/* Which reads are polls. The model lets only declared flag reads be unordered, and C++ declares none.

   A read is a poll if the kernel spins on some values and goes on with others. Rehearsals show that even when
   the flag is already set, so the verdict does not depend on who came first. */

enum {
    SHORT_SPIN = 4,
    LONG_SPIN = 64,       /* what it takes where no value that ends the wait can be guessed */
    MOST_CACHED_POLLS = 256
};

static const char *poll_value(Kernel *k, int age)
{
    model.core_poll_value(k->in.core, age);
    return k->in.port->bytes;
}

/* Between them they fall on either side of most comparisons, masks and distances, signed or not. */
static const uint8_t FILLERS[] = {0x00, 0xFF, 0xC0, 0x3F};

static int64_t site_of_request(const Kernel *k)
{
    return k->in.first_site + k->request.site;
}

/* For `while (*flag == old)`, only the value that the flag had will do. */
static bool spins_on_an_older_value(Kernel *k)
{
    const Request *read = &k->request;
    AccessInfo write;
    if (read->rows > 1 || read->length > LINE_BYTES ||
        !model.machine_last_write(k->in.machine, own_extent(k, read->source, 1).start, &write) ||
        write.op.kind == OP_HOST_WRITE || (uint64_t)write.op.actor == k->in.actor)
        return false;
    uint8_t older[LINE_BYTES];
    bool spun = false;
    if ((k->interruption = model.core_poll_begin(k->in.core, site_of_request(k), read->source, read->length)))
        return false;
    for (int age = model.core_poll_ages(k->in.core); age && !spun; age--)
        spun = spins(k, (Guess){memcpy(older, poll_value(k, age), read->length)}, SHORT_SPIN);
    model.core_poll_accept(k->in.core, -1);
    return spun;
}

static bool rehearses_as_poll(Kernel *k)
{
    const Request *read = &k->request;
    uint8_t present[LARGEST_FLAG_READ];
    if (read->length * read->rows > (read->what == DO_load ? LINE_BYTES : LARGEST_FLAG_READ))
        return false;
    if (read->what == DO_load && visible_bytes(k, read->source, read->length, present) & PEEK_UNREACHABLE)
        return false;
    for (uint64_t row = 0; read->what == DO_copy && row < read->rows; row++)
        if (!copied_bytes(k, read, row, present + row * read->length))
            return false;
    bool spins_now = spins(k, (Guess){present}, SHORT_SPIN);
    /* A loop that only counts its passes, and never compares what it reads, is at work and not waiting. */
    uint64_t compared = stage.compared[0];
    bool waits = stage.met_a_poll || compared == stage.compared[1];
    for (size_t index = 0; index < sizeof FILLERS; index++) {
        if (spins(k, (Guess){NULL, FILLERS[index]}, SHORT_SPIN) != spins_now)
            return true;
        waits |= stage.compared[0] != compared;
    }
    return spins_now ? waits && spins(k, (Guess){present}, LONG_SPIN) : spins_on_an_older_value(k);
}

/* Rehearsals are dear, so a site gets them ever more rarely. */
static bool is_due(uint64_t count)
{
    return !(count & (count - 1));
}

/* What a run learns stays in that run, so that a schedule replays in another process. */
static Reader *reader_of_request(Kernel *k)
{
    int known = k->reader_count;
    if (k->request.site >= known) {
        k->readers = allocated(k->readers, (k->reader_count = 2 * sites.count) * sizeof(Reader));
        memset(k->readers + known, 0, (k->reader_count - known) * sizeof(Reader));
    }
    return &k->readers[k->request.site];
}

/* For a read of global memory. It may set k->interruption instead. */
static bool is_poll(Kernel *k)
{
    Reader *reader = reader_of_request(k);
    if (k->in.declares_polls && !reader->asked) {
        int declared = ask(k, "is_declared");
        if (declared == NO_ANSWER)
            return false;
        reader->asked = true, reader->is_poll = declared;
    }
    if (!reader->is_poll && is_due(++reader->visits))
        reader->is_poll = rehearses_as_poll(k);
    return reader->is_poll;
}

/* A value that passes this round of a loop may spin in the next, by another path. In doubt it ends the wait. */
static bool ends_the_wait(Kernel *k, const void *value)
{
    return !spins(k, (Guess){value}, 2) || stage.first_path != stage.last_path;
}

/* The age of the value that the cached line holds, or -1 if the core no longer keeps it. */
static int age_of_cached(Kernel *k, const uint8_t *cached)
{
    Core *c = k->in.core;
    if (!memcmp(poll_value(k, 0), cached, k->request.length))
        return 0;
    int age = model.core_poll_ages(c);
    while (age && memcmp(poll_value(k, age), cached, k->request.length))
        age--;
    return age ?: -1;
}

/* As in Core.poll: the oldest value that could still be seen and that ends the wait. A scheduler may refuse it. */
static int age_to_see(Kernel *k, const uint8_t *present)
{
    Core *c = k->in.core;
    uint8_t older[LINE_BYTES];
    int age = model.core_poll_ages(c), offered = 0;
    for (; age; age--) {
        memcpy(older, poll_value(k, age), k->request.length);
        if (!ends_the_wait(k, older))
            continue;
        if (!memcmp(older, present, k->request.length))
            break;
        if (!ends_the_wait(k, present))
            return 0;
        if (offered++ < k->older_values_refused)
            continue;
        int sees = k->in.port->external_scheduler ? ask(k, "sees_older") : true;
        if (sees == NO_ANSWER)
            return -1;
        if (sees)
            break;
        k->older_values_refused++;
    }
    k->older_values_refused = 0;
    return age;
}

/* Whether the value surely ends the wait and none near it would. Overwriting it too soon can then hang the reader. */
static bool waits_for_just(Kernel *k, const uint8_t *value)
{
    Reader *reader = reader_of_request(k);
    uint64_t length = k->request.length, word = 0;
    if (length > sizeof word)
        return false;
    memcpy(&word, value, length);
    if (reader->values && word == reader->last_value)
        return false;
    reader->last_value = word;
    if (!is_due(++reader->values) || spins(k, (Guess){value}, SHORT_SPIN))
        return false;
    uint64_t others[] = {word + 1, word - 1, word + 2, word ^ (uint64_t)1 << (8 * length - 2)};
    for (size_t index = 0; index < sizeof others / sizeof *others; index++)
        if (ends_the_wait(k, &others[index]))
            return false;
    return true;
}

/* A flag read by a scalar load. It goes through the cache all the same, so a cached line still answers it. */
static int serve_poll(Kernel *k, int found, uint8_t *visible)
{
    const Request *read = &k->request;
    Core *c = k->in.core;
    bool cached = found & PEEK_CACHED;
    int next = model.core_poll_begin(c, site_of_request(k), read->source, read->length);
    if (next)
        return next;
    if (!cached)
        memcpy(visible, poll_value(k, 0), read->length);
    int age = cached ? age_of_cached(k, visible) : age_to_see(k, visible);
    if (age >= 0) {
        memcpy(visible, poll_value(k, age), read->length);
        if (!(found & PEEK_UNCACHEABLE) && waits_for_just(k, visible))
            model.core_poll_exact(c);
    }
    memcpy(read->bytes, visible, read->length);
    return age < 0 ? model.core_poll_accept(c, -1) : model.core_poll_keep(c, age);
}
