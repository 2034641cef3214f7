/* A function's key is the hash of all that goes into the compiler, and gives the function its
 * name. The cache links to it twice: under the key joined with the compiler's identity, and under
 * the key alone, for a process that has no compiler and takes any one's work. */
#include "runtime/functions.h"

#include "base/integer.h"
#include "base/lock.h"
#include "base/quota.h"
#include "runtime/cache.h"
#include "runtime/compiler.h"
#include "runtime/files.h"
#include "runtime/stats.h"

#include <dlfcn.h>
#include <string.h>

/* All that this process has loaded. The lock is held while a compiler runs, so that threads never
 * compile the same function twice. */
static struct {
    fus_lock lock;
    fus_arena arena;
    fus_table by_key;
    FUS_LIST(fus_step_function *) code;
} loaded;

typedef struct {
    fus_function *function;
    fus_hash key;
    int batch;
} request;

typedef struct {
    fus_function *functions;
    uint32_t count;
    const fus_options *options;

    fus_arena arena;
    fus_compiler compiler;
    const char *cache; /* NULL if there is none. */
    const char *scratch;
    FUS_LIST(request) missing;
} search;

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
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *code = library ? dlsym(library, name) : NULL;
    if (!code)
        return false;
    wanted->function->code = (fus_step_function *)code;
    FUS_PUSH(&loaded.arena, loaded.code, wanted->function->code);
    fus_table_set(&loaded.arena, &loaded.by_key, process_key(s, wanted->key),
                  loaded.code.count - 1);
    return true;
}

static void find_in_process(search *s)
{
    fus_hash setting = extend_by_text(fus_hash_text(fus_kernel_prelude()), s->options->isa->name);
    setting = fus_hash_extend(setting, &s->compiler.flags, sizeof s->compiler.flags);
    for (uint32_t i = 0; i < s->count; i++) {
        fus_function *function = &s->functions[i];
        fus_hash key = extend_by_text(setting, function->source);
        uint32_t index = fus_table_get(&loaded.by_key, process_key(s, key));
        function->code = index == FUS_ABSENT ? NULL : loaded.code.items[index];
        if (!function->code)
            FUS_PUSH(&s->arena, s->missing, (request){.function = function, .key = key});
    }
}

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
        fus_line(&sources[b], "%s", fus_kernel_prelude());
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
                            s->options->cc, dlerror());
    return FUS_OK;
}

/* A cache that cannot be written costs only time. */
static void cache_batch(search *s, int batch, const char *library)
{
    const char *cached = s->cache ? fus_cache_adopt(&s->arena, s->cache, library) : NULL;
    for (uint32_t i = 0; cached && i < s->missing.count; i++) {
        const request *wanted = &s->missing.items[i];
        if (wanted->batch == batch) {
            fus_cache_link(&s->arena, s->cache, own_compilers_key(s, wanted->key), cached);
            fus_cache_link(&s->arena, s->cache, wanted->key, cached);
        }
    }
}

static fus_status compile_missing(search *s, fus_error *error)
{
    int count = (int)fus_min(fus_usable_cores(), s->missing.count);
    fus_batch *batches = write_batches(s, count);
    if (s->cache)
        (void)fus_cache_trim(s->cache, FUS_CACHE_BYTES, NULL);
    FUS_TRY(fus_make_scratch(&s->arena, s->cache, &s->scratch, error));
    fus_stat_add(FUS_STAT_KERNELS_COMPILED, s->missing.count);
    FUS_TRY(fus_compile_batches(&s->arena, &s->compiler, s->scratch, batches, count, error));
    for (int b = 0; b < count; b++) {
        FUS_TRY(load_batch(s, b, batches[b].library, error));
        cache_batch(s, b, batches[b].library);
    }
    return FUS_OK;
}

static fus_status find(void *job, fus_error *error)
{
    search *s = job;
    s->compiler = fus_find_compiler(&s->arena, s->options);
    find_in_process(s);
    if (s->missing.count == 0)
        return FUS_OK;
    FUS_TRY(fus_cache_open(&s->arena, s->options->cache_dir, &s->cache, error));
    if (s->cache)
        find_on_disk(s);
    return s->missing.count > 0 && s->compiler.path ? compile_missing(s, error) : FUS_OK;
}

fus_status fus_find_functions(fus_function *functions, uint32_t count, const fus_options *options,
                              fus_error *error)
{
    search s = {.functions = functions, .count = count, .options = options};
    fus_acquire(&loaded.lock);
    fus_status status = fus_guarded(find, &s, error);
    fus_release(&loaded.lock);
    if (s.scratch)
        fus_remove_directory(s.scratch);
    fus_arena_release(&s.arena);
    return status;
}
