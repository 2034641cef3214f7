/* A function's key is the hash of all that goes into the compiler, and gives the function its
 * name. The cache links to it twice: under the key joined with the compiler's identity, and under
 * the key alone, for a process that has no compiler and takes any one's work. */
#include "target/cpu/build/functions.h"

#include "base/disk_cache.h"
#include "base/files.h"
#include "base/integer.h"
#include "base/interrupt.h"
#include "base/lock.h"
#include "base/quota.h"
#include "base/stats.h"
#include "base/warden.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/queue.h>

typedef struct search search;

/* All that this process has loaded, and who is getting more. A thread waits only for one that is
 * getting a function which it needs too. */
static struct {
    fus_lock lock;
    fus_arena arena;
    fus_table by_key;
    FUS_LIST(fus_step_function *) code;
    LIST_HEAD(, search) claims;
    pthread_cond_t claim_ended;
} loaded = {.claim_ended = PTHREAD_COND_INITIALIZER};

typedef struct {
    fus_code_request *function;
    fus_hash key;
    int batch;
} request;

struct search {
    fus_code_request *functions;
    uint32_t count;
    const fus_options *options;
    fus_compiler compiler;
    bool builds, is_aside;

    fus_arena arena;
    const char *cache; /* NULL if there is none. */
    const char *scratch;
    fus_warden warden;
    request *all;
    FUS_LIST(request) missing;

    fus_table claimed;
    LIST_ENTRY(search) link;
};

/* A forked child has none of the threads that would end them. */
static void forget_claims(void)
{
    LIST_INIT(&loaded.claims);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_claims);
}

static fus_hash extend_by_text(fus_hash prefix, const char *text)
{
    return fus_hash_extend(prefix, text, strlen(text));
}

static fus_hash own_compilers_key(const search *s, fus_hash key)
{
    if (!s->compiler.path)
        return key;
    return fus_hash_extend(key, &s->compiler.identity, sizeof s->compiler.identity);
}

/* Each cache directory has its own entries here, or a second one would never be filled. */
static fus_hash process_key(const search *s, fus_hash key)
{
    return extend_by_text(own_compilers_key(s, key), s->options->cache_dir);
}

static const char *function_name(search *s, fus_hash key)
{
    return fus_format(&s->arena, "fus_step_%s", fus_hash_digits(key).text);
}

/* Takes the function from a library, if that has it. */
static bool load(search *s, const request *wanted, const char *path)
{
    const char *name = function_name(s, wanted->key);
    fus_lock no_fork = {0}; /* A child would find the loader half done. */
    fus_acquire(&no_fork);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *code = library ? dlsym(library, name) : NULL;
    fus_release(&no_fork);
    wanted->function->code = (fus_step_function *)code;
    return code;
}

static fus_status prepare(void *job, fus_error *error)
{
    (void)error;
    search *s = job;
    if (!s->is_aside)
        s->compiler = fus_find_compiler(&s->arena, s->options);
    fus_hash setting =
        extend_by_text(fus_hash_text(fus_kernel_prelude()), s->options->of.cpu.isa->name);
    setting = fus_hash_extend(setting, &s->compiler.flags, sizeof s->compiler.flags);
    s->all = FUS_NEW(&s->arena, request, s->count);
    for (uint32_t i = 0; i < s->count; i++)
        s->all[i] = (request){.function = &s->functions[i],
                              .key = extend_by_text(setting, s->functions[i].source)};
    return FUS_OK;
}

/* Sharing among threads */

static fus_status while_locked(fus_status (*work)(void *job, fus_error *error), search *s,
                               fus_error *error)
{
    fus_acquire(&loaded.lock);
    fus_status status = fus_guarded(work, s, error);
    fus_release(&loaded.lock);
    return status;
}

static bool needs_a_claimed_function(const search *s)
{
    for (const search *other = LIST_FIRST(&loaded.claims); other; other = LIST_NEXT(other, link))
        for (uint32_t i = 0; i < s->count; i++)
            if (fus_table_get(&other->claimed, process_key(s, s->all[i].key)) != FUS_ABSENT)
                return true;
    return false;
}

/* Takes what is loaded, and claims the rest all at once, so that no two threads wait for each
 * other. */
static fus_status begin_claim(void *job, fus_error *error)
{
    (void)error;
    search *s = job;
    while (needs_a_claimed_function(s))
        fus_await(&loaded.lock, &loaded.claim_ended);
    for (uint32_t i = 0; i < s->count; i++) {
        fus_hash key = process_key(s, s->all[i].key);
        uint32_t index = fus_table_get(&loaded.by_key, key);
        s->functions[i].code = index == FUS_ABSENT ? NULL : loaded.code.items[index];
        if (index == FUS_ABSENT && fus_table_get(&s->claimed, key) == FUS_ABSENT) {
            FUS_PUSH(&s->arena, s->missing, s->all[i]);
            fus_table_set(&s->arena, &s->claimed, key, i);
        }
    }
    LIST_INSERT_HEAD(&loaded.claims, s, link);
    return FUS_OK;
}

static fus_status end_claim(void *job, fus_error *error)
{
    (void)error;
    search *s = job;
    LIST_REMOVE(s, link);
    pthread_cond_broadcast(&loaded.claim_ended);
    for (uint32_t i = 0; i < s->count; i++) {
        fus_hash key = process_key(s, s->all[i].key);
        uint32_t first = fus_table_get(&s->claimed, key); /* Of those with this source. */
        if (first != FUS_ABSENT)
            s->functions[i] = s->functions[first];
        if (s->functions[i].code && fus_table_get(&loaded.by_key, key) == FUS_ABSENT) {
            FUS_PUSH(&loaded.arena, loaded.code, s->functions[i].code);
            fus_table_set(&loaded.arena, &loaded.by_key, key, loaded.code.count - 1);
        }
    }
    return FUS_OK;
}

/* The disk and the compiler */

static void find_on_disk(search *s)
{
    uint32_t still_missing = 0;
    for (uint32_t i = 0; i < s->missing.count; i++) {
        request wanted = s->missing.items[i];
        const char *path = fus_cache_find(&s->arena, s->cache, own_compilers_key(s, wanted.key));
        if (!path || !load(s, &wanted, path))
            s->missing.items[still_missing++] = wanted;
    }
    s->missing.count = still_missing;
}

/* Each function joins the batch with the least source so far. */
static fus_batch *write_batches(search *s, int count)
{
    fus_writer *sources = FUS_NEW(&s->arena, fus_writer, count);
    for (int b = 0; b < count; b++) {
        sources[b].arena = &s->arena;
        /* Else gcc copies the file's path into its assembly, where a quote in it is an error. */
        fus_line(&sources[b], "#line 2 \"batch%d.c\"\n%s", b, fus_kernel_prelude());
    }
    for (uint32_t i = 0; i < s->missing.count; i++) {
        request *wanted = &s->missing.items[i];
        for (int b = 1; b < count; b++)
            if (sources[b].length < sources[wanted->batch].length)
                wanted->batch = b;
        fus_line(&sources[wanted->batch], "#define FUS_STEP %s\n%s\n#undef FUS_STEP",
                 function_name(s, wanted->key), wanted->function->source);
    }
    fus_batch *batches = FUS_NEW(&s->arena, fus_batch, count);
    for (int b = 0; b < count; b++)
        batches[b].source = fus_text(&sources[b]);
    return batches;
}

static fus_status load_batch(search *s, int batch, const char *library, fus_error *error)
{
    for (uint32_t i = 0; i < s->missing.count; i++)
        if (s->missing.items[i].batch == batch && !load(s, &s->missing.items[i], library))
            return fus_fail(error, FUS_SYSTEM, "cannot load what the C compiler '%s' built: %s",
                            s->options->of.cpu.cc, dlerror());
    return FUS_OK;
}

/* A cache that cannot be written costs only time. */
static void cache_batch(search *s, int batch, const char *library)
{
    const char *cached = s->cache ? fus_cache_adopt(&s->arena, s->cache, library) : NULL;
    for (uint32_t i = 0; i < s->missing.count; i++) {
        const request *wanted = &s->missing.items[i];
        if (wanted->batch == batch)
            wanted->function->is_unsaved =
                !cached ||
                !fus_cache_link(&s->arena, s->cache, own_compilers_key(s, wanted->key), cached) ||
                !fus_cache_link(&s->arena, s->cache, wanted->key, cached);
    }
}

static fus_status compile_missing(search *s, fus_error *error)
{
    int count = s->is_aside ? 1 : (int)fus_min(fus_usable_cores(), s->missing.count);
    fus_batch *batches = write_batches(s, count);
    if (s->cache)
        (void)fus_cache_trim(s->cache, FUS_CACHE_BYTES, NULL);
    fus_defer_interrupts();
    FUS_TRY(
        fus_make_scratch(&s->arena, s->cache, s->compiler.temporary_directory, &s->scratch, error));
    if (s->is_aside)
        FUS_TRY(fus_post_warden(&s->warden, s->scratch, error));
    fus_stat_add(FUS_STAT_KERNELS_COMPILED, s->missing.count);
    FUS_TRY(fus_compile_batches(&s->arena, &s->compiler, s->scratch, s->warden.group, batches,
                                count, error));
    for (int b = 0; b < count; b++) {
        FUS_TRY(load_batch(s, b, batches[b].library, error));
        cache_batch(s, b, batches[b].library);
    }
    return FUS_OK;
}

static fus_status get_missing(void *job, fus_error *error)
{
    search *s = job;
    if (s->missing.count == 0)
        return FUS_OK;
    FUS_TRY(fus_cache_open(&s->arena, s->options->cache_dir, &s->cache, error));
    if (s->cache)
        find_on_disk(s);
    return s->missing.count > 0 && s->builds && s->compiler.path ? compile_missing(s, error)
                                                                 : FUS_OK;
}

static fus_status find(search *s, fus_error *error)
{
    FUS_TRY(fus_guarded(prepare, s, error));
    FUS_TRY(while_locked(begin_claim, s, error));
    fus_status status = fus_guarded(get_missing, s, error);
    (void)while_locked(end_claim, s, NULL); /* What it has no memory to record is found again. */
    return status;
}

static fus_status find_and_clean_up(search *s, fus_error *error)
{
    const fus_status status = find(s, error);
    if (s->scratch)
        fus_remove_directory(s->scratch);
    fus_dismiss_warden(&s->warden);
    fus_allow_interrupts();
    fus_arena_release(&s->arena);
    return status;
}

fus_status fus_find_functions(fus_code_request *functions, uint32_t count,
                              const fus_options *options, fus_error *error)
{
    return find_and_clean_up(&(search){functions, count, options, .builds = true}, error);
}

fus_status fus_find_functions_aside(fus_code_request *functions, uint32_t count,
                                    const fus_compiler *compiler, bool builds, fus_error *error)
{
    return find_and_clean_up(
        &(search){functions, count, compiler->options, *compiler, builds, .is_aside = true}, error);
}
