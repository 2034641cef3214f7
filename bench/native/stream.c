/* Moves bytes as fast as the machine can, and computes nothing. bandwidth.py calls it. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#ifdef __AVX__
#include <immintrin.h>
#define STORE_PAST_CACHE(address, value) _mm256_stream_si256((__m256i *)(address), value)
#else
#define STORE_PAST_CACHE(address, value) (*(address) = (value))
#endif

/* Seconds for one pass; NaN if the threads cannot start. `memory` has two pages to spare. */
double stream_seconds(char *memory, int64_t read_bytes, int64_t written_bytes, int64_t threads,
                      int64_t passes, int64_t ways, int64_t bypass_cache);

enum { PAGE_BYTES = 4096, MAX_THREADS = 1024 };

typedef long long vector __attribute__((vector_size(32)));
typedef struct {
    vector parts[4];
} block;

/* One thread's work. It walks `ways` stretches of the source side by side, as one stream may not
 * keep the prefetchers busy, and spreads its writes evenly among its reads. */
typedef struct {
    const block *source;
    block *target;
    int64_t reads, writes, passes, ways;
    bool bypass_cache;
    atomic_long *absent;
    double seconds;
    vector checksum; /* Keeps the reads alive. */
} share;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void write_block(block *target, const vector *value, bool bypass_cache)
{
    if (!bypass_cache) {
        *target = (block){{*value, *value, *value, *value}};
        return;
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        STORE_PAST_CACHE(&target->parts[i], *value);
}

static void run_pass(share *work)
{
    const share own = *work;
    int64_t stretch = own.reads / own.ways;
    int64_t credit = 0;
    block *target = own.target;
    vector checksum = own.checksum;
    for (int64_t i = 0; i < stretch; i++) {
        for (int64_t way = 0; way < own.ways; way++) {
            const vector *parts = own.source[way * stretch + i].parts;
            checksum ^= (parts[0] ^ parts[1]) ^ (parts[2] ^ parts[3]);
        }
        for (credit += own.writes; credit >= stretch; credit -= stretch)
            write_block(target++, &checksum, own.bypass_cache);
    }
    work->checksum = checksum;
}

static void *run_share(void *argument)
{
    share *work = argument;
    --*work->absent;
    while (*work->absent > 0) {
    }
    if (work->passes > 1)
        run_pass(work); /* The thread is new, and its core's cache may be cold. */
    double start = now();
    for (int64_t pass = 0; pass < work->passes; pass++)
        run_pass(work);
    work->seconds = (now() - start) / (double)work->passes;
    return NULL;
}

static block *page_after(char *address)
{
    return (block *)(address + (-(uintptr_t)address & (PAGE_BYTES - 1)));
}

double stream_seconds(char *memory, int64_t read_bytes, int64_t written_bytes, int64_t threads,
                      int64_t passes, int64_t ways, int64_t bypass_cache)
{
    static share shares[MAX_THREADS];
    static pthread_t handles[MAX_THREADS];
    if (threads < 1 || threads > MAX_THREADS)
        return NAN;
    block *source = page_after(memory);
    block *target = page_after((char *)source + read_bytes);
    int64_t reads = read_bytes / threads / (int64_t)sizeof(block);
    int64_t writes = written_bytes / threads / (int64_t)sizeof(block);
    atomic_long absent = threads;
    for (int64_t i = 0; i < threads; i++)
        shares[i] = (share){.source = source + i * reads,
                            .target = target + i * writes,
                            .reads = reads,
                            .writes = writes,
                            .passes = passes,
                            .ways = ways,
                            .bypass_cache = bypass_cache,
                            .absent = &absent};

    int64_t started = 1;
    while (started < threads &&
           pthread_create(&handles[started], NULL, run_share, &shares[started]) == 0)
        started++;
    absent -= threads - started;
    run_share(&shares[0]);
    double slowest = shares[0].seconds;
    for (int64_t i = 1; i < started; i++) {
        pthread_join(handles[i], NULL);
        slowest = shares[i].seconds > slowest ? shares[i].seconds : slowest;
    }
    return started == threads ? slowest : NAN;
}
