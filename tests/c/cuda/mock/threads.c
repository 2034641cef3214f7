/* Blocks, warps and barriers on the host. A thread is a fiber. Each warp runs as far as it can
 * before the next starts, first to last or last to first, so a missing barrier shows in the
 * results.
 */
#include "base/special.h"
#include "parts.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>

#ifdef FUS_SANITIZED
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...) ((void)0)
#define __sanitizer_finish_switch_fiber(...) ((void)0)
#endif

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 20 };

typedef struct fiber {
    ucontext_t start;
    void *resumption[5]; /* Zero until the fiber has run. */
    void *fake_stack;    /* The sanitizer's. */
    const void *stack;
    size_t stack_bytes;
    struct fiber *next_idle;
} fiber;

typedef enum { UNSTARTED, READY, AT_SHUFFLE, AT_BARRIER, DONE } progress;

static struct {
    progress progress;
    fiber *fiber;
    unsigned long long word;
    int distance;
} threads[MOST_THREADS];

int mock_failed_assertions;
static fiber fibers[MOST_THREADS], scheduler, *idle;
static unsigned fiber_count, thread_count;
static void (*kernel_at_hand)(void *), *arguments_at_hand;

static void barrier(void);
static unsigned long long exchange(unsigned long long word, int distance);

/* As in host.hh. */
static struct {
    unsigned thread, block;
    void (*barrier)(void);
    unsigned long long (*exchange)(unsigned long long word, int distance);
    double (*erfinv)(double), (*bessel_i0)(double);
    int *failed_assertions;
} state = {0, 0, barrier, exchange, fus_erf_inverse, fus_bessel_i0, &mock_failed_assertions};

static void finish_switch(const fiber *self)
{
    fiber ignored, *left = self == &scheduler ? &ignored : &scheduler;
    __sanitizer_finish_switch_fiber(self->fake_stack, &left->stack, &left->stack_bytes);
    (void)left;
}

/* Not swapcontext, which makes a system call each time. */
__attribute__((noinline, no_sanitize_address)) static void jump_to(fiber *to)
{
    if (to->resumption[0])
        __builtin_longjmp(to->resumption, 1);
    setcontext(&to->start);
}

__attribute__((noinline, no_sanitize_address)) static void switch_fiber(fiber *from, fiber *to)
{
    __sanitizer_start_switch_fiber(&from->fake_stack, to->stack, to->stack_bytes);
    if (!__builtin_setjmp(from->resumption))
        jump_to(to);
    finish_switch(from);
}

static void wait_at(progress where)
{
    threads[state.thread].progress = where;
    switch_fiber(threads[state.thread].fiber, &scheduler);
}

static void barrier(void)
{
    wait_at(AT_BARRIER);
}

static unsigned long long exchange(unsigned long long word, int distance)
{
    threads[state.thread].word = word;
    threads[state.thread].distance = distance;
    wait_at(AT_SHUFFLE);
    return threads[state.thread].word;
}

/* A thread that ends hands its fiber to the next of its warp, which saves most switches. */
static void run_threads(void)
{
    fiber *self = threads[state.thread].fiber;
    finish_switch(self);
    for (;;) {
        kernel_at_hand(arguments_at_hand);
        threads[state.thread].progress = DONE;
        const unsigned next = state.thread + 1;
        if (next % WARP && next < thread_count && threads[next].progress == UNSTARTED) {
            threads[state.thread = next].fiber = self;
            continue;
        }
        self->next_idle = idle;
        idle = self;
        switch_fiber(self, &scheduler);
    }
}

static void start_fiber(fiber *taken)
{
    void *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED || getcontext(&taken->start) != 0)
        mock_abort("there is no memory for a thread's stack");
    taken->start.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(&taken->start, run_threads, 0);
    taken->stack = stack;
    taken->stack_bytes = STACK_BYTES;
}

static fiber *take_fiber(void)
{
    if (!idle)
        start_fiber(idle = &fibers[fiber_count++]);
    fiber *taken = idle;
    idle = taken->next_idle;
    return taken;
}

static unsigned count_at(progress where, unsigned first, unsigned end)
{
    unsigned count = 0;
    for (unsigned t = first; t < end; t++)
        count += threads[t].progress == where;
    return count;
}

static void shuffle(unsigned first)
{
    unsigned long long words[WARP];
    for (unsigned lane = 0; lane < WARP; lane++)
        words[lane] = threads[first + lane].word;
    const int distance = threads[first].distance;
    for (unsigned lane = 0; lane < WARP; lane++) {
        if (threads[first + lane].distance != distance || distance < 0 || distance >= WARP)
            mock_abort("a shuffle has a bad mask or distance");
        threads[first + lane].word = words[lane ^ (unsigned)distance];
        threads[first + lane].progress = READY;
    }
}

static void run_warp(unsigned first)
{
    const unsigned end = first + WARP < thread_count ? first + WARP : thread_count;
    for (;;) {
        for (unsigned t = first; t < end; t++) {
            if (threads[t].progress > READY)
                continue;
            if (threads[t].progress == UNSTARTED)
                threads[t].fiber = take_fiber();
            state.thread = t;
            switch_fiber(&scheduler, threads[t].fiber);
        }
        const unsigned shuffling = count_at(AT_SHUFFLE, first, end);
        if (shuffling == 0)
            return;
        if (shuffling != WARP)
            mock_abort("only part of a warp reaches a shuffle");
        shuffle(first);
    }
}

static void run_block(bool is_backward)
{
    const unsigned warps = (thread_count + WARP - 1) / WARP;
    for (progress start = UNSTARTED;; start = READY) {
        for (unsigned t = 0; t < thread_count; t++)
            threads[t].progress = start;
        for (unsigned w = 0; w < warps; w++)
            run_warp((is_backward ? warps - 1 - w : w) * WARP);
        const unsigned waiting = count_at(AT_BARRIER, 0, thread_count);
        if (waiting == 0)
            return;
        if (waiting != thread_count)
            mock_abort("only part of a block reaches a barrier");
    }
}

void mock_run_grid(void *library, void (*kernel)(void *), void *arguments, unsigned blocks,
                   unsigned threads_in_block)
{
    *(void **)dlsym(library, "mock_state") = &state;
    kernel_at_hand = kernel;
    arguments_at_hand = arguments;
    thread_count = threads_in_block;
    for (state.block = blocks; state.block-- > 0;)
        run_block(state.block % 2);
}
