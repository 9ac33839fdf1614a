/* Call sites. A site is a whole call stack, so that two uses of one helper are told apart. */

enum { MOST_FRAMES = 15 };
static const uint64_t ADDRESS_BITS = ((uint64_t)1 << 48) - 1; /* aarch64 may sign return addresses above */

typedef struct {
    const char *library;
    uint32_t depth, offset[MOST_FRAMES]; /* of an instruction in each frame, innermost first */
} Site;

static struct { Site *site; int count, *bucket; size_t buckets; } sites;

static int *bucket_for(const Site *site)
{
    uint64_t hash = (uintptr_t)site->library;
    for (uint32_t frame = 0; frame < site->depth; frame++)
        hash = (hash ^ site->offset[frame]) * 0x9E3779B97F4A7C15u;
    for (size_t index = hash >> 32;; index++) {
        int *bucket = &sites.bucket[index & (sites.buckets - 1)];
        if (*bucket < 0 || !memcmp(&sites.site[*bucket], site, sizeof *site))
            return bucket;
    }
}

static void sites_grow(void)
{
    sites.buckets = MAX(2 * sites.buckets, 1024);
    sites.site = allocated(sites.site, sites.buckets / 2 * sizeof(Site));
    sites.bucket = memset(allocated(sites.bucket, sites.buckets * sizeof(int)), -1, sites.buckets * sizeof(int));
    for (int known = 0; known < sites.count; known++)
        *bucket_for(&sites.site[known]) = known;
}

/* `pc` is the instruction that faulted, or 0. A frame holds its caller's frame and its return address. */
static int site_from(Kernel *k, uint64_t pc, const uint64_t *frame)
{
    const Library *library = k->in.library;
    Site site = {library->path};
    if (holds(library->image, pc, 1))
        site.offset[site.depth++] = pc - library->base;
    while (site.depth < MOST_FRAMES && holds(k->memory, (uintptr_t)frame, 2 * sizeof *frame)) {
        uint64_t call = (frame[1] & ADDRESS_BITS) - 1;
        if (holds(library->image, call, 1))
            site.offset[site.depth++] = call - library->base;
        frame = frame[0] > (uintptr_t)frame ? (const uint64_t *)frame[0] : NULL;
    }
    if ((size_t)sites.count == sites.buckets / 2)
        sites_grow();
    int *bucket = bucket_for(&site);
    if (*bucket < 0) {
        sites.site[sites.count] = site;
        __asm__ volatile("" ::: "memory"); /* a guest's wrecked stack can fault above, so count it only now */
        *bucket = sites.count++;
    }
    return *bucket;
}

/* NULL past the last one. */
EXPORT const Site *sqekit_site(int number)
{
    return number < sites.count ? &sites.site[number] : NULL;
}
