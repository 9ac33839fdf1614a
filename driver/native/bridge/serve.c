/* The host's side: each request becomes the call to the core that a Python kernel would make. */

#define NAME(name) #name,
static const char *const REQUEST_NAMES[] = {REQUESTS(NAME)};
EXPORT const char *const sqekit_needs[] = {CORE_FUNCTIONS(NAME) NULL};

/* Takes the addresses of the functions in sqekit_needs. */
EXPORT void sqekit_connect(void *const *functions)
{
    memcpy(&model, functions, sizeof model);
}

/* Gives NO_ANSWER at first. Python then answers, and the same request is served again. */
static int ask(Kernel *k, const char *question)
{
    int answer = k->answer;
    k->answer = NO_ANSWER;
    if (answer == NO_ANSWER)
        k->question = question, k->asking = true, k->interruption = FOR_PYTHON;
    return answer;
}

static int serve_load(Kernel *k)
{
    const Request *load = &k->request;
    uint8_t visible[LINE_BYTES];
    int found = load->length <= LINE_BYTES ? visible_bytes(k, load->source, load->length, visible) : PEEK_UNREACHABLE;
    if (!(found & PEEK_UNREACHABLE)) {
        if (model.core_is_undefined(k->in.core, load->source, load->length) && sets_a_bit_field(k))
            return memcpy(load->bytes, visible, load->length), NEXT_CONTINUE;
        if (!is_ub(k, load->source) && is_poll(k)) {
            /* A loop whose flush never comes is left to the rules for plain loads. */
            k->cached_polls = found & PEEK_CACHED ? k->cached_polls + 1 : 0;
            if (k->cached_polls <= MOST_CACHED_POLLS)
                return serve_poll(k, found, visible);
        }
        if (k->interruption)
            return NEXT_CONTINUE;
    }
    int next = model.core_load(k->in.core, site_of_request(k), load->source, load->length);
    if (next % 8 < NEXT_FAULT)
        memcpy(load->bytes, k->in.port->bytes, load->length);
    return next;
}

static int serve_copy(Kernel *k)
{
    const Request *copy = &k->request;
    bool flags = !is_ub(k, copy->source) && is_poll(k);
    return k->interruption ? NEXT_CONTINUE
                           : model.core_copy(k->in.core, site_of_request(k), copy->target, copy->source, copy->length,
                                             copy->rows, copy->target_stride, copy->source_stride, flags);
}

static int hand_to_python(Kernel *k)
{
    k->question = REQUEST_NAMES[k->request.what];
    return FOR_PYTHON;
}

static int serve(Kernel *k)
{
    const Request *r = &k->request;
    Core *c = k->in.core;
    int64_t site = site_of_request(k);
    if (k->in.intercepted && r->what >= DO_set_flag)
        return hand_to_python(k);
    switch (r->what) {
    case DO_load: return serve_load(k);
    case DO_store: return model.core_store(c, site, r->target, r->bytes, r->length);
    case DO_copy: return serve_copy(k);
    case DO_fill: return model.core_fill(c, site, r->target, r->length, r->rows, r->target_stride, r->value);
    case DO_atomic_add: return model.core_atomic_add(c, site, r->target, r->value, r->length);
    case DO_set_flag: return model.core_set_flag(c, site, r->value);
    case DO_wait_flag: return model.core_wait_flag(c, site, r->value);
    case DO_pipe_barrier: return model.core_pipe_barrier(c, site, r->value);
    case DO_fence: return model.core_fence(c, site);
    case DO_sync_all: return model.core_sync_all(c, site);
    case DO_dcci: return model.core_dcci(c, site, r->target, 1);
    case DO_dcci_all: return model.core_dcci_all(c, site);
    default: return hand_to_python(k);
    }
}

/* Runs the kernel until Python is needed: for one of the core's NEXT_ values, or FOR_PYTHON and a question. */
EXPORT int sqekit_advance(Kernel *k)
{
    guest_thread = pthread_self();
    for (;;) {
        if (k->asking)
            globals_put_in_place(k);
        else
            guest_resume(k);
        k->asking = false, k->interruption = 0;
        int next = serve(k);
        if (next || k->interruption)
            return next ?: k->interruption;
    }
}
