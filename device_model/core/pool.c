/* Every object of a machine comes from its pool, so closing one frees everything without a walk. */

#ifdef __SANITIZE_ADDRESS__
#define POOLED_BYTES 0 /* one allocation each, so that the sanitizer sees every object's bounds and life */
#else
#define POOLED_BYTES ((POOL_CLASSES - 1) * POOL_GRAIN)
#endif

static void *chunk_try(Machine *m, size_t size, bool zeroed)
{
    Chunk *chunk = zeroed ? calloc(1, sizeof *chunk + size) : malloc(sizeof *chunk + size);
    if (!chunk)
        return NULL;
    *chunk = (Chunk){m->pool.chunks, NULL};
    if (chunk->next)
        chunk->next->previous = chunk;
    m->pool.chunks = chunk;
    return chunk + 1;
}

static void *chunk_new(Machine *m, size_t size, bool zeroed)
{
    void *memory = chunk_try(m, size, zeroed);
    if (!memory) {
        fputs("sqekit: the host is out of memory\n", stderr);
        abort();
    }
    return memory;
}

static void chunk_free(Machine *m, void *memory)
{
    Chunk *chunk = (Chunk *)memory - 1;
    *(chunk->previous ? &chunk->previous->next : &m->pool.chunks) = chunk->next;
    if (chunk->next)
        chunk->next->previous = chunk->previous;
    free(chunk);
}

static inline void *pool_take(Machine *m, size_t size)
{
    Pool *pool = &m->pool;
    if (size > POOLED_BYTES)
        return chunk_new(m, size, false);
    size = ALIGN_UP(size, POOL_GRAIN);
    void *object = pool->free[size / POOL_GRAIN];
    if (object) {
        __builtin_prefetch(pool->free[size / POOL_GRAIN] = *(void **)object, 1);
        return object;
    }
    if ((size_t)(pool->end - pool->cursor) < size) {
        pool->slab_bytes = MIN(MAX(2 * pool->slab_bytes, 1u << 15), 1u << 20);
        pool->cursor = chunk_new(m, pool->slab_bytes, false);
        pool->end = pool->cursor + pool->slab_bytes;
    }
    pool->cursor += size;
    return pool->cursor - size;
}

static void *pool_take_zeroed(Machine *m, size_t size)
{
    return size > POOLED_BYTES ? chunk_new(m, size, true) : memset(pool_take(m, size), 0, size);
}

static inline void pool_give(Machine *m, void *object, size_t size)
{
    if (!object)
        return;
    if (size > POOLED_BYTES) {
        chunk_free(m, object);
        return;
    }
    void **list = &m->pool.free[ALIGN_UP(size, POOL_GRAIN) / POOL_GRAIN];
    *(void **)object = *list;
    *list = object;
}

static void *pool_grow(Machine *m, void *array, size_t *room, size_t item_bytes)
{
    size_t used = *room * item_bytes;
    *room = MAX(2 * *room, 4);
    void *larger = pool_take(m, *room * item_bytes);
    if (array)
        memcpy(larger, array, used);
    pool_give(m, array, used);
    return larger;
}

#define VECTOR_FREE(m, vector) pool_give(m, (vector).item, (vector).room * sizeof *(vector).item)
