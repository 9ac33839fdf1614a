/* The address space: one sparse mapping, and the regions in it that may be accessed. */

#ifndef MAP_NORESERVE
#define MAP_NORESERVE 0
#endif

/* Poisoning all of a large allocation would make it resident. Its remainder reads as zeros. */
enum { POISONED_BYTES = 4 << 20, HOST_PAGE_BYTES = 1 << 16 };
static const uint64_t USUAL_ARENA = 0x124000000000; /* as on a real device, and the same in every process */

static void *map_sparse(uint64_t address, uint64_t size, int placement)
{
    return mmap(AT(address), size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | placement, -1,
                0);
}

uint64_t arena_reserve(uint64_t size)
{
    void *arena = map_sparse(USUAL_ARENA, size, 0);
    return arena == MAP_FAILED ? 0 : (uintptr_t)arena;
}

void arena_release(uint64_t base, uint64_t size)
{
    munmap(AT(base), size);
}

/* Gives back the pages past the poisoned part, which then read as zeros. Regions start on a host page. */
static bool discard_remainder(uint64_t base, uint64_t size)
{
    return size <= POISONED_BYTES ||
           map_sparse(base + POISONED_BYTES, ALIGN_UP(size - POISONED_BYTES, HOST_PAGE_BYTES), MAP_FIXED) != MAP_FAILED;
}

/* For a region that is seldom used past `likely` bytes. Linux gives back untouched pages at almost no cost. */
static void region_zero(const Region *region, uint64_t likely)
{
    uint64_t base = region->info.base, size = region->info.size;
#ifdef __linux__
    likely = ALIGN_UP(likely, sysconf(_SC_PAGESIZE));
    if (likely < size && !madvise(AT(base + likely), size - likely, MADV_DONTNEED))
        size = likely;
#endif
    memset(AT(base), 0, size);
}

static uint64_t device_base(Machine *m, int device)
{
    return m->config.arena + device * m->config.device_span;
}

static inline uint64_t device_of(Machine *m, uint64_t address)
{
    return (address - m->config.arena) >> __builtin_ctzll(m->config.device_span);
}

/* A symmetric address means the same offset on whichever device uses it. */
static inline uint64_t resolve(Machine *m, int device, uint64_t address)
{
    uint64_t offset = address - device_base(m, m->config.devices);
    return offset < m->config.device_span ? device_base(m, device) + offset : address;
}

static uint8_t fresh_byte(const Region *region, uint64_t address)
{
    bool poisoned = region->info.kind == REGION_HEAP || region->info.kind == REGION_UB;
    return poisoned && !region->zeroed && address - region->info.base < POISONED_BYTES ? POISON : 0;
}

/* How many of the device's regions start at or below the address. */
static size_t regions_up_to(const Device *device, uint64_t address)
{
    size_t low = 0, high = device->regions.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (device->regions.item[middle]->info.base <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void region_insert(Machine *m, Device *device, Region *region)
{
    /* Freed regions stay, to name a use after free, until their addresses are used again. */
    Range range = {region->info.base, region->info.base + region->info.size};
    size_t first = regions_up_to(device, range.low), stop = regions_up_to(device, range.high - 1);
    if (first && device->regions.item[first - 1]->info.base + device->regions.item[first - 1]->info.size > range.low)
        first--;
    size_t following = device->regions.count - stop;
    PUSH(m, device->regions, region);
    memmove(device->regions.item + first + 1, device->regions.item + stop, following * sizeof region);
    device->regions.item[first] = region;
    device->regions.count = first + 1 + following;
}

static size_t shadow_bytes(uint64_t size)
{
    return ALIGN_UP(size, BLOCK_BYTES) / BLOCK_BYTES * sizeof(Block *);
}

static Region *region_new(Machine *m, int kind, uint64_t base, uint64_t size, int tag, bool zeroed)
{
    Region *region = pool_take(m, sizeof *region);
    int device = device_of(m, base);
    *region = (Region){{kind, device, tag, base, size}, zeroed, .touched = {UINT64_MAX, 0}};
    if (m->config.check)
        region->shadow =
            kind == REGION_HEAP ? chunk_try(m, shadow_bytes(size), true) : chunk_new(m, shadow_bytes(size), true);
    if (kind == REGION_HEAP || kind == REGION_UB) {
        if ((m->config.check && !region->shadow) || !discard_remainder(base, size))
            return NULL;
        memset(AT(base), fresh_byte(region, base), MIN(size, POISONED_BYTES));
    }
    region_insert(m, &m->device[device], region);
    return region;
}

/* A channel's memory is there from the start, but its queue is only built when something touches it. */
static void open_channel_at(Machine *m, int device, uint64_t offset)
{
    const Config *config = &m->config;
    uint64_t channel = offset >= config->cqs_at     ? (offset - config->cqs_at) / config->cq_stride
                       : offset >= config->rings_at ? (offset - config->rings_at) / config->ring_stride
                                                    : (offset - config->registers_at) / BLOCK_BYTES;
    if (channel < (uint64_t)config->channels)
        queue_open(m, device, channel);
}

static inline bool region_holds(const Region *region, uint64_t address)
{
    return region && address - region->info.base < region->info.size;
}

static Region *region_below(Device *device, uint64_t address)
{
    size_t count = regions_up_to(device, address);
    return count ? device->regions.item[count - 1] : NULL;
}

static Region *region_search(Machine *m, uint64_t address)
{
    uint64_t index = device_of(m, address);
    if (index >= (uint64_t)m->config.devices)
        return NULL;
    Region *region = region_below(&m->device[index], address);
    if (!region_holds(region, address)) {
        open_channel_at(m, index, address - device_base(m, index));
        region = region_below(&m->device[index], address);
    }
    return region_holds(region, address) ? region : NULL;
}

static inline Region *region_find(Machine *m, uint64_t address)
{
    Region **recent = &m->recent_region[(address / HOST_PAGE_BYTES * 0x9E3779B97F4A7C15u >> 32) % RECENT_REGIONS];
    if (!region_holds(*recent, address) || (*recent)->info.freed)
        *recent = region_search(m, address);
    return *recent;
}

/* The one region that holds all of the span, or NULL after a finding. Only a core can reach its own UB. */
static Region *region_of(Machine *m, Op *op, Span span, bool writes, Region *own_ub)
{
    Region *region = region_holds(own_ub, span.address) ? own_ub : region_find(m, span.address);
    uint64_t extent;
    if (__builtin_mul_overflow(span.rows - 1, span.stride, &extent) ||
        __builtin_add_overflow(extent, span.length, &extent))
        extent = UINT64_MAX;
    if (region && !region->info.freed && (region->info.kind != REGION_UB || region == own_ub) &&
        extent <= region->info.base + region->info.size - span.address)
        return region;
    FindingInfo *finding = report(m, CAUSE_OUT_OF_BOUNDS, SEVERITY_ERROR, NULL, op, span_of(span.address, extent));
    if (finding)
        finding->access[0].writes = writes;
    return NULL;
}

_Bool machine_map(Machine *m, uint64_t address, uint64_t size, _Bool zero, int tag)
{
    return region_new(m, REGION_HEAP, address, size, tag, zero);
}

/* Freeing counts as writing every byte that has a history, so it must follow every access. */
void machine_unmap(Machine *m, int64_t site, uint64_t address)
{
    Region *region = region_find(m, address);
    Op *op = host_op(m, OP_FREE, site, region->info.device);
    op->info.target = span_of(address, region->info.size);
    Range touched = region->touched;
    if (touched.low < touched.high) {
        check_write(m, op, region, span_of(touched.low, touched.high - touched.low), (Span){0});
        for (uint64_t block = ALIGN_DOWN(touched.low, BLOCK_BYTES); block < touched.high; block += BLOCK_BYTES)
            block_release(m, region->shadow[(block - address) / BLOCK_BYTES]);
    }
    if (region->shadow)
        chunk_free(m, region->shadow);
    region->shadow = NULL;
    region->info.freed = true;
    map_sparse(address, ALIGN_UP(region->info.size, HOST_PAGE_BYTES), MAP_FIXED);
    op_release(m, op);
}

/* The region that holds the address, or else the nearest one on its device. */
RegionInfo machine_locate(Machine *m, uint64_t address)
{
    uint64_t index = device_of(m, address);
    if (index >= (uint64_t)m->config.devices)
        return (RegionInfo){REGION_NONE};
    Device *device = &m->device[index];
    size_t count = regions_up_to(device, address);
    Region *below = region_below(device, address);
    Region *above = count < device->regions.count ? device->regions.item[count] : NULL;
    if (above && !region_holds(below, address) &&
        (!below || above->info.base - address < address - below->info.base - below->info.size))
        return above->info;
    return below ? below->info : (RegionInfo){REGION_NONE};
}

/* The latest write to an address. A store that is still in a cache counts first. */
_Bool machine_last_write(Machine *m, uint64_t address, AccessInfo *write)
{
    Region *region = region_find(m, address);
    uint64_t end;
    if (!region || !region->shadow)
        return false;
    Cell *cell = shadow_cell(region, address, &end);
    Op *op = cell->write;
    EACH_MARK(mark, cell)
        if (mark->kind == MARK_DIRTY)
            op = mark->op;
    if (op)
        *write = describe(op, NULL, address);
    return op;
}

static inline void memory_read(Machine *m, Op *op, Region *region, Span span)
{
    if (region->info.kind != REGION_UB)
        journal(m, JOURNAL_READ, op, span, 0);
}

/* Call after the bytes have changed. */
static void memory_written(Machine *m, Op *op, Region *region, Span span)
{
    if (region->info.kind == REGION_UB)
        return;
    journal(m, JOURNAL_WROTE, op, span, 0);
    watchers_wake(m, op, region, span_hull(span));
    if (region->info.kind == REGION_RING && !op->cached)
        ring_written(m, op, region, span, NULL);
    else if (region->info.kind == REGION_REGISTERS && op->info.kind != OP_COMPLETION)
        registers_written(m, op, region->queue, span);
}
