/* Happens-before clocks. A clock is a table of shared pages, so that passing one on costs a pointer
   and joining two costs only the pages in which they differ. */

enum { PAGE_LANES = 256 };
/* `origin` is the id of an earlier page that this one has grown from. */
typedef struct { uint32_t references, lanes; uint64_t id, origin; int32_t tick[]; } Page;
struct Clock { uint32_t references, pages; uint64_t id; Page *page[]; };

/* A lossy memo of "this clock or page holds all of that one". */
#define COVER_SLOT(m, a, b) (m)->covers[((a) * 0x9E3779B1u + (b)) & (m)->cover_mask]

static bool known_to_cover(Machine *m, uint64_t larger, uint64_t smaller)
{
    return COVER_SLOT(m, larger, smaller).larger == larger && COVER_SLOT(m, larger, smaller).smaller == smaller;
}

static void remember_cover(Machine *m, uint64_t larger, uint64_t smaller)
{
    COVER_SLOT(m, larger, smaller).larger = larger;
    COVER_SLOT(m, larger, smaller).smaller = smaller;
}

static Page *page_copy(Machine *m, const Page *source, uint32_t lanes)
{
    uint32_t kept = source ? source->lanes : 0;
    Page *page = pool_take(m, sizeof *page + lanes * sizeof(int32_t));
    *page = (Page){0, lanes, ++m->clock_ids, source ? source->origin : 0};
    if (source) {
        memcpy(page->tick, source->tick, kept * sizeof(int32_t));
        remember_cover(m, page->id, source->id);
    }
    memset(page->tick + kept, 0, (lanes - kept) * sizeof(int32_t));
    return page;
}

static void page_release(Machine *m, Page *page)
{
    if (page && !--page->references)
        pool_give(m, page, sizeof *page + page->lanes * sizeof(int32_t));
}

static Page *page_join(Machine *m, Page *a, Page *b)
{
    if (!b || a == b || (a && (a->origin == b->id || known_to_cover(m, a->id, b->id))))
        return a;
    if (!a || b->origin == a->id || known_to_cover(m, b->id, a->id))
        return b;
    int a_ahead = a->lanes > b->lanes, b_ahead = b->lanes > a->lanes;
    for (uint32_t lane = 0, shared = MIN(a->lanes, b->lanes); lane < shared; lane++) {
        a_ahead |= a->tick[lane] > b->tick[lane];
        b_ahead |= b->tick[lane] > a->tick[lane];
    }
    if (!a_ahead || !b_ahead) {
        Page *larger = b_ahead ? b : a;
        remember_cover(m, larger->id, (b_ahead ? a : b)->id);
        return larger;
    }
    Page *joined = page_copy(m, a, MAX(a->lanes, b->lanes));
    for (uint32_t lane = 0, lanes = b->lanes; lane < lanes; lane++)
        joined->tick[lane] = MAX(joined->tick[lane], b->tick[lane]);
    remember_cover(m, joined->id, b->id);
    return joined;
}

static Page *clock_page(const Clock *clock, uint32_t index)
{
    return clock && index < clock->pages ? clock->page[index] : NULL;
}

/* One actor's lanes, or NULL if the clock knows nothing of it. */
static int32_t *clock_lanes(const Clock *clock, uint32_t base)
{
    Page *page = clock_page(clock, base / PAGE_LANES);
    return page && base % PAGE_LANES < page->lanes ? &page->tick[base % PAGE_LANES] : NULL;
}

static void clock_release(Machine *m, Clock *clock)
{
    if (!clock || --clock->references)
        return;
    for (uint32_t index = 0; index < clock->pages; index++)
        page_release(m, clock->page[index]);
    pool_give(m, clock, sizeof *clock + clock->pages * sizeof(Page *));
}

/* Makes *slot safe to change, with room for `pages`. */
static Clock *clock_own(Machine *m, Clock **slot, uint32_t pages)
{
    Clock *old = *slot, *clock = old;
    uint64_t old_id = old ? old->id : 0;
    if (!old || old->references > 1 || old->pages < pages) {
        pages = old ? MAX(pages, old->pages) : pages;
        clock = *slot = pool_take(m, sizeof *clock + pages * sizeof(Page *));
        *clock = (Clock){1, pages, 0};
        for (uint32_t index = 0; index < pages; index++)
            if ((clock->page[index] = clock_page(old, index)))
                clock->page[index]->references++;
        clock_release(m, old);
    }
    clock->id = ++m->clock_ids;
    remember_cover(m, clock->id, old_id);
    return clock;
}

static void clock_set_page(Machine *m, Clock *clock, uint32_t index, Page *page)
{
    page->references++;
    page_release(m, clock->page[index]);
    clock->page[index] = page;
}

/* For a clock that many are about to share: most joins then meet one of its pages and a descendant. */
static void clock_make_origin(Clock *clock)
{
    for (uint32_t index = 0; clock && index < clock->pages; index++)
        if (clock->page[index])
            clock->page[index]->origin = clock->page[index]->id;
}

static void clock_join(Machine *m, Clock **slot, Clock *other)
{
    if (*slot && known_to_cover(m, (*slot)->id, other->id))
        return;
    bool ahead = false;
    if (*slot && !known_to_cover(m, other->id, (*slot)->id)) {
        bool owned = false;
        ahead = (*slot)->pages > other->pages;
        for (uint32_t index = 0; index < other->pages; index++) {
            Page *mine = clock_page(*slot, index), *joined = page_join(m, mine, other->page[index]);
            ahead |= joined != other->page[index];
            if (joined == mine)
                continue;
            if (!owned)
                clock_own(m, slot, other->pages);
            owned = true;
            clock_set_page(m, *slot, index, joined);
        }
    }
    if (ahead) {
        remember_cover(m, (*slot)->id, other->id);
        return;
    }
    other->references++;
    clock_release(m, *slot);
    *slot = other;
}

static void lanes_join(int32_t *restrict lanes, const int32_t *restrict other)
{
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = MAX(lanes[lane], other[lane]);
}

static void clock_raise(Machine *m, Clock **slot, uint32_t base, const int32_t *ticks)
{
    const int32_t *present = clock_lanes(*slot, base);
    bool behind = false;
    for (int lane = 0; lane < LANES; lane++)
        behind |= ticks[lane] > (present ? present[lane] : 0);
    if (!behind)
        return;
    uint32_t index = base / PAGE_LANES, lanes = base % PAGE_LANES + LANES;
    Clock *clock = clock_own(m, slot, index + 1);
    Page *page = clock->page[index];
    if (page && page->references == 1 && page->lanes >= lanes)
        page->id = ++m->clock_ids;
    else
        clock_set_page(m, clock, index, page_copy(m, page, page ? MAX(page->lanes, lanes) : lanes));
    lanes_join(clock_lanes(clock, base), ticks);
}

static inline int32_t view_tick(const View *view, uint32_t lane)
{
    uint32_t base = lane - lane % LANES;
    const int32_t *lanes = base == view->base ? view->local : clock_lanes(view->clock, base);
    return lanes ? lanes[lane % LANES] : 0;
}

static inline bool view_knows(const View *view, Epoch epoch)
{
    return view_tick(view, epoch.lane) >= epoch.tick;
}

static inline void view_copy(View *fresh, const View *source)
{
    *fresh = *source;
    if (fresh->clock)
        fresh->clock->references++;
}

/* Forgets everything but whose view it is. */
static inline void view_drop(Machine *m, View *view)
{
    clock_release(m, view->clock);
    *view = (View){.base = view->base};
}

static inline void view_join(Machine *m, View *view, const View *other)
{
    if (other->clock && other->clock != view->clock)
        clock_join(m, &view->clock, other->clock);
    if (other->base == view->base) {
        lanes_join(view->local, other->local);
        return;
    }
    clock_raise(m, &view->clock, other->base, other->local);
    const int32_t *returning = clock_lanes(other->clock, view->base);
    if (returning)
        lanes_join(view->local, returning);
}
