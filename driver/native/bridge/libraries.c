/* Loaded kernels' code and globals. Each core has its own copy of the globals, fresh at every launch. */

static void *allocated(void *old, size_t size)
{
    void *memory = realloc(old, MAX(size, 1));
    if (!memory)
        abort();
    return memory;
}

typedef struct { uint64_t address; Library *library; } Search;

static int measure(struct dl_phdr_info *info, size_t size, void *argument)
{
    Search *search = argument;
    uint64_t start = UINT64_MAX, end = 0, writable = 0;
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        if (part->p_type == PT_LOAD)
            start = MIN(start, part->p_vaddr), end = MAX(end, part->p_vaddr + part->p_memsz);
        if (part->p_type == PT_LOAD && part->p_flags & PF_W)
            writable = MAX(writable, part->p_vaddr);
        if (part->p_type == PT_GNU_RELRO)
            writable = MAX(writable, part->p_vaddr + part->p_memsz);
    }
    Extent image = {info->dlpi_addr + start, end - start};
    Extent globals = {info->dlpi_addr + MIN(writable, end), end - MIN(writable, end)};
    if (!holds(globals, search->address - 1, 1))
        return 0;
    *search->library = (Library){info->dlpi_name, info->dlpi_addr, image, globals};
    search->library->initial_globals = memcpy(allocated(NULL, globals.length), AT(globals.start), globals.length);
    return 1;
}

/* Takes the bounds that kernels.ld gives to the initialisers of a library that has not run yet. */
EXPORT Library *sqekit_library(void *initialisers, void *end)
{
    Search search = {(uintptr_t)initialisers, allocated(NULL, sizeof(Library))};
    dl_iterate_phdr(measure, &search);
    search.library->initialiser = initialisers, search.library->initialisers_end = end;
    return search.library;
}

static void globals_put_in_place(Kernel *k)
{
    Library *library = k->in.library;
    Kernel *owner = library->owner;
    Extent globals = library->globals;
    if (owner == k)
        return;
    if (owner) {
        owner->globals = owner->globals ?: allocated(NULL, globals.length);
        memcpy(owner->globals, AT(globals.start), globals.length);
    }
    memcpy(AT(globals.start), k->globals ?: library->initial_globals, globals.length);
    library->owner = k;
}
