/* A kernel's key is the hash of its source, the prelude, the architecture and NVRTC's version. The
 * cache keeps an image as it keeps a library of CPU functions. */
#include "target/cuda/runtime/images.h"

#include "base/disk_cache.h"
#include "base/files.h"
#include "base/integer.h"
#include "base/lock.h"
#include "base/pool.h"
#include "base/stats.h"
#include "target/cuda/program.h"
#include "target/cuda/runtime/vendor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The lock is held while NVRTC runs, so that threads never compile the same kernel twice. */
static struct {
    fus_lock lock;
    fus_arena arena;
    fus_table by_key, by_content;
    FUS_LIST(const void *) images;
} known;

typedef struct {
    const char *const *sources;
    uint32_t count;
    int architecture;
    const char *cache_dir;
    fus_cuda_code *codes;

    fus_arena arena;
    const char *cache, *scratch; /* NULL if there is none. */
    FUS_LIST(uint32_t) missing;  /* The i-th of these is in build i % build_count. */
    fus_cuda_build *builds;
    uint32_t build_count;
} search;

fus_cuda_name fus_cuda_name_of(const fus_cuda_code *code)
{
    fus_cuda_name name;
    (void)snprintf(name.text, sizeof name.text, "fus_kernel_%s", fus_hash_digits(code->key).text);
    return name;
}

/* Each cache directory has its own entries here, or a second one would never be filled. */
static fus_hash process_key(const search *s, const fus_cuda_code *code)
{
    return fus_hash_extend(code->key, s->cache_dir, strlen(s->cache_dir));
}

static void remember(const search *s, fus_cuda_code *code, const void *image, size_t size)
{
    const fus_hash content = fus_hash_bytes(image, size);
    if (fus_table_get(&known.by_content, content) == FUS_ABSENT) {
        FUS_PUSH(&known.arena, known.images, fus_copy(&known.arena, image, size, 1));
        fus_table_set(&known.arena, &known.by_content, content, known.images.count - 1);
    }
    const uint32_t index = fus_table_get(&known.by_content, content);
    fus_table_set(&known.arena, &known.by_key, process_key(s, code), index);
    code->image = known.images.items[index];
}

static bool find_in_process(search *s)
{
    int setting[] = {s->architecture, 0, 0};
    fus_nvrtc.nvrtcVersion(&setting[1], &setting[2]);
    const fus_hash prefix =
        fus_hash_extend(fus_hash_text(fus_cuda_prelude()), setting, sizeof setting);
    bool has_all = true;
    for (uint32_t i = 0; i < s->count; i++) {
        fus_cuda_code *code = &s->codes[i];
        code->key = fus_hash_extend(prefix, s->sources[i], strlen(s->sources[i]));
        const uint32_t index = fus_table_get(&known.by_key, process_key(s, code));
        code->image = index == FUS_ABSENT ? NULL : known.images.items[index];
        has_all &= code->image != NULL;
    }
    return has_all;
}

static void find_on_disk(search *s)
{
    for (uint32_t i = 0; i < s->count; i++) {
        if (s->codes[i].image)
            continue;
        size_t size = 0;
        const char *path = s->cache ? fus_cache_find(&s->arena, s->cache, s->codes[i].key) : NULL;
        const char *image = path ? fus_read_up_to(&s->arena, path, FUS_CACHE_BYTES, &size) : NULL;
        if (image)
            remember(s, &s->codes[i], image, size);
        else
            FUS_PUSH(&s->arena, s->missing, i);
    }
}

static void write_builds(search *s)
{
    const uint32_t count = (uint32_t)fus_min(fus_usable_cores(), s->missing.count);
    s->builds = FUS_NEW(&s->arena, fus_cuda_build, count);
    s->build_count = count;
    for (uint32_t b = 0; b < count; b++) {
        fus_writer writer = {.arena = &s->arena};
        fus_write(&writer, "%s", fus_cuda_prelude());
        for (uint32_t m = b; m < s->missing.count; m += count) {
            const uint32_t i = s->missing.items[m];
            fus_write_cuda_kernel(&writer, fus_cuda_name_of(&s->codes[i]).text, s->sources[i]);
        }
        s->builds[b] = (fus_cuda_build){fus_text(&writer), .architecture = s->architecture};
    }
}

static void *run_build(void *build)
{
    (void)fus_run_nvrtc(build); /* The build keeps its failure. */
    return NULL;
}

/* Not on the pool, whose threads are for short tasks. */
static void run_builds(search *s)
{
    pthread_t *threads = FUS_NEW(&s->arena, pthread_t, s->build_count);
    uint32_t started = 1;
    while (started < s->build_count &&
           pthread_create(&threads[started], NULL, run_build, &s->builds[started]) == 0)
        started++;
    for (uint32_t b = 0; b < s->build_count; b++)
        if (b == 0 || b >= started)
            run_build(&s->builds[b]);
    while (--started > 0)
        pthread_join(threads[started], NULL);
}

/* A cache that cannot be written costs only time. */
static void keep_build(search *s, uint32_t b)
{
    const fus_cuda_build *build = &s->builds[b];
    const char *draft = s->scratch ? fus_format(&s->arena, "%s/image", s->scratch) : NULL;
    const char *cached = draft && fus_write_bytes(draft, build->image, build->size)
                             ? fus_cache_adopt(&s->arena, s->cache, draft)
                             : NULL;
    for (uint32_t m = b; m < s->missing.count; m += s->build_count) {
        fus_cuda_code *code = &s->codes[s->missing.items[m]];
        remember(s, code, build->image, build->size);
        code->is_unsaved = !cached || !fus_cache_link(&s->arena, s->cache, code->key, cached);
    }
}

static fus_status find(void *job, fus_error *error)
{
    search *s = job;
    if (find_in_process(s))
        return FUS_OK;
    FUS_TRY(fus_cache_open(&s->arena, s->cache_dir, &s->cache, error));
    find_on_disk(s);
    if (s->missing.count == 0)
        return FUS_OK;

    write_builds(s);
    fus_stat_add(FUS_STAT_KERNELS_COMPILED, s->missing.count);
    run_builds(s);
    if (s->cache) {
        (void)fus_cache_trim(s->cache, FUS_CACHE_BYTES, NULL);
        (void)fus_make_scratch(&s->arena, s->cache, fus_temporary_directory(&s->arena), &s->scratch,
                               NULL);
    }
    for (uint32_t b = 0; b < s->build_count; b++) {
        const fus_error *failure = &s->builds[b].error;
        if (failure->status != FUS_OK)
            return fus_fail(error, failure->status, "%s", failure->message);
        keep_build(s, b);
    }
    return FUS_OK;
}

fus_status fus_find_cuda_code(const char *const *sources, uint32_t count, int architecture,
                              const char *cache_dir, fus_cuda_code *codes, fus_error *error)
{
    FUS_TRY(fus_load_nvrtc(error));
    search s = {sources, count, architecture, cache_dir, .codes = codes};
    fus_acquire(&known.lock);
    fus_status status = fus_guarded(find, &s, error);
    fus_release(&known.lock);
    for (uint32_t b = 0; b < s.build_count; b++) {
        free(s.builds[b].image);
        free(s.builds[b].log);
    }
    if (s.scratch)
        fus_remove_directory(s.scratch);
    fus_arena_release(&s.arena);
    return status;
}
