/* Each worker has a mailbox on a cache line of its own, and one word in it says who may act:
 *
 *     IDLE -> ASLEEP                the worker, after spinning in vain
 *     IDLE or ASLEEP -> OFFERED     the caller, who has put a job there
 *     OFFERED -> IDLE               the caller, who has run out of tasks and takes the offer back
 *     OFFERED -> WORKING            the worker
 *     WORKING -> AWAITED            the caller, after spinning in vain
 *     WORKING or AWAITED -> IDLE    the worker, who has run out of tasks
 *     IDLE or ASLEEP -> DISMISSED   the caller, who has only borrowed this worker
 *
 * So a worker that is slow to wake, or has lost its core, costs the caller nothing.
 *
 * Borrowed workers are the threads of one OpenMP region, which lasts from the borrower's first job
 * until it gives them back. They have mailboxes like any others, so only its end is a barrier.
 * On a busy machine that can take milliseconds, and then nothing is borrowed for a good while.
 */
#include "base/pool.h"

#include "base/clock.h"
#include "base/integer.h"
#include "base/rounding.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { IDLE, ASLEEP, OFFERED, WORKING, AWAITED, DISMISSED };

enum {
    LINE_BYTES = 128, /* Cores fetch cache lines in pairs. */
    SPIN_NANOSECONDS = 500 * 1000,
    PAUSES_PER_YIELD = 512,
    SLOW_BARRIER_NANOSECONDS = 500 * 1000,
    RESPITE_PER_DELAY = 100, /* So slow barriers take a hundredth of the time at most. */
};

typedef struct {
    fus_shift *run;
    void *job;
    int threads;
} offer;

typedef struct {
    alignas(LINE_BYTES) atomic_int state;
    offer offer;
    atomic_int core; /* Where the worker last ran. */
    int shunned_core;
    pthread_t thread;
} mailbox;

typedef struct {
    alignas(LINE_BYTES) _Atomic int64_t next;
    int64_t end;
} share;

struct fus_claims {
    share *shares;
    int threads, at, left; /* The share at hand, and how many are left with it. */
};

static _Thread_local fus_stretch_of_memory wanted[2];

static _Thread_local struct {
    const fus_openmp *lender;
    int threads;   /* Of its region, once that has begun. */
    int64_t delay; /* At its barriers. */
    int64_t respite_end;
} loan;

/* The caller is worker 0, and needs no mailbox. */
static struct {
    atomic_bool is_taken, has_borrowed;
    bool is_in_child; /* OpenMP would wait for threads that only the parent has. */
    int started;
    mailbox mailboxes[FUS_MAX_THREADS], borrowed[FUS_MAX_THREADS];
    share shares[FUS_MAX_THREADS];
} pool;

static void forget_workers(void)
{
    pool.started = 0;
    pool.is_taken = false;
    pool.is_in_child = true;
    loan.threads = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_workers);
}

static void pause_briefly(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

void fus_fetch_when_idle(fus_stretch_of_memory sooner, fus_stretch_of_memory later)
{
    wanted[0] = sooner;
    wanted[1] = later;
}

static void fetch_until_change(const atomic_int *state, int from)
{
    enum { CACHE_LINE = 64, INTO_L2 = 2 };
    for (fus_stretch_of_memory *w = wanted; w < wanted + 2; w++)
        for (; w->bytes > 0 && *state == from; w->bytes -= CACHE_LINE, w->first += CACHE_LINE)
            __builtin_prefetch(w->first, 0, INTO_L2);
}

static bool changes_soon(const atomic_int *state, int from)
{
    for (int i = 0; i < PAUSES_PER_YIELD; i++) {
        if (*state != from)
            return true;
        pause_briefly();
    }
    return false;
}

static bool change(atomic_int *state, int from, int to)
{
    return atomic_compare_exchange_strong(state, &from, to);
}

/* Returns once the state has left `awake`, which it replaces by `asleep` if that takes long. */
static void await_change(atomic_int *state, int awake, int asleep)
{
    fetch_until_change(state, awake);
    for (int64_t deadline = 0; !changes_soon(state, awake);) {
        int64_t now = fus_nanoseconds();
        if (deadline == 0)
            deadline = now + SPIN_NANOSECONDS;
        if (now < deadline)
            sched_yield();
        else if (change(state, awake, asleep))
            while (*state == asleep)
                syscall(SYS_futex, state, FUTEX_WAIT_PRIVATE, asleep, NULL);
    }
}

static void announce(atomic_int *state, int news, int asleep)
{
    if (atomic_exchange(state, news) == asleep)
        syscall(SYS_futex, state, FUTEX_WAKE_PRIVATE, 1);
}

bool fus_claim(fus_claims *claims, int64_t *task)
{
    for (; claims->left > 0; claims->left--, claims->at = (claims->at + 1) % claims->threads) {
        share *tasks = &claims->shares[claims->at];
        if (tasks->next < tasks->end && (*task = tasks->next++) < tasks->end)
            return true;
    }
    return false;
}

static void run_tasks(offer work, int worker)
{
    work.run(work.job, &(fus_claims){pool.shares, work.threads, worker, work.threads}, worker);
}

static void serve(mailbox *box, int worker)
{
    const femode_t lenders_mode = fus_enter_default_rounding();
    while (box->state != DISMISSED) {
        atomic_store_explicit(&box->core, sched_getcpu(), memory_order_relaxed);
        await_change(&box->state, IDLE, ASLEEP);
        if (change(&box->state, OFFERED, WORKING)) {
            run_tasks(box->offer, worker);
            announce(&box->state, IDLE, AWAITED);
        }
    }
    fesetmode(&lenders_mode);
}

static void *serve_for_good(void *argument)
{
    mailbox *box = argument;
    pthread_setname_np(pthread_self(), "fusile");
    serve(box, (int)(box - pool.mailboxes));
    return NULL;
}

bool fus_start_thread(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool has_started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (has_started)
        pthread_detach(*thread);
    return has_started;
}

static bool start_worker(mailbox *box)
{
    *box = (mailbox){.state = IDLE, .core = -1, .shunned_core = -1};
    return fus_start_thread(&box->thread, serve_for_good, box);
}

/* Linux likes to wake a thread on its waker's core, and may leave the two there for milliseconds
 * while another core idles. So a worker is allowed every core of the caller's but its present one.
 */
static void keep_away(mailbox *box, int callers_core)
{
    if (box->shunned_core == callers_core)
        return;
    bool is_settled = box->state != ASLEEP && box->core >= 0 && box->core != callers_core;
    cpu_set_t allowed;
    if (is_settled || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    if (CPU_COUNT(&allowed) > 1)
        CPU_CLR(callers_core, &allowed);
    pthread_setaffinity_np(box->thread, sizeof allowed, &allowed);
    box->shunned_core = callers_core;
}

static void deal_shares(int64_t count, int threads)
{
    for (int i = 0; i < threads; i++) {
        atomic_store_explicit(&pool.shares[i].next, fus_first_task(count, threads, i),
                              memory_order_relaxed);
        pool.shares[i].end = fus_first_task(count, threads, i + 1);
    }
}

static void serve_on_loan(void *lender)
{
    const int worker = ((const fus_openmp *)lender)->thread_number();
    serve(&pool.borrowed[worker], worker);
}

/* The region takes all of the lender's threads, since a smaller one would end the others. */
static bool borrow_workers(int threads)
{
    if (loan.lender && loan.threads == 0 && !pool.is_in_child) {
        const int team = loan.lender->max_threads();
        const int64_t start = fus_nanoseconds();
        if (start < loan.respite_end || team < threads || team > FUS_MAX_THREADS ||
            atomic_exchange(&pool.has_borrowed, true))
            return false;
        for (int i = 1; i < team; i++)
            pool.borrowed[i].state = IDLE;
        loan.threads = team;
        loan.lender->start_region(serve_on_loan, (void *)loan.lender, (unsigned)team);
        loan.delay = fus_nanoseconds() - start;
    }
    return threads <= loan.threads;
}

bool fus_begin_loan(const fus_openmp *lender)
{
    if (loan.lender)
        return false;
    loan.lender = lender;
    return true;
}

void fus_end_loan(void)
{
    if (loan.threads > 0) {
        const int64_t start = fus_nanoseconds();
        for (int i = 1; i < loan.threads; i++)
            announce(&pool.borrowed[i].state, DISMISSED, ASLEEP);
        loan.lender->end_region();
        pool.has_borrowed = false;
        const int64_t end = fus_nanoseconds();
        loan.delay += end - start;
        if (loan.delay > SLOW_BARRIER_NANOSECONDS)
            loan.respite_end = end + RESPITE_PER_DELAY * loan.delay;
    }
    loan.lender = NULL;
    loan.threads = 0;
}

/* Says how many of these threads there are, with the caller. */
static int ready_own_workers(int threads)
{
    while (pool.started + 1 < threads && start_worker(&pool.mailboxes[pool.started + 1]))
        pool.started++;
    threads = (int)fus_min(threads, pool.started + 1);
    for (int i = 1, core = sched_getcpu(); i < threads; i++)
        keep_away(&pool.mailboxes[i], core);
    return threads;
}

static void run_on_pool(offer work, int64_t count)
{
    mailbox *boxes = pool.borrowed;
    if (!borrow_workers(work.threads)) {
        boxes = pool.mailboxes;
        work.threads = ready_own_workers(work.threads);
    }
    deal_shares(count, work.threads);
    for (int i = 1; i < work.threads; i++) {
        boxes[i].offer = work;
        announce(&boxes[i].state, OFFERED, ASLEEP);
    }
    run_tasks(work, 0);
    for (int i = 1; i < work.threads; i++)
        if (!change(&boxes[i].state, OFFERED, IDLE))
            await_change(&boxes[i].state, WORKING, AWAITED);
}

void fus_share_out(fus_shift *run, void *job, int64_t count, int threads)
{
    offer work = {run, job, (int)fus_min(fus_min(threads, count), FUS_MAX_THREADS)};
    if (work.threads > 1 && !atomic_exchange(&pool.is_taken, true)) {
        run_on_pool(work, count);
        atomic_store_explicit(&pool.is_taken, false, memory_order_release);
        return;
    }
    run(job, &(fus_claims){&(share){.end = count}, .threads = 1, .left = 1}, 0);
}

typedef struct {
    fus_task *run;
    void *job;
} plain_job;

static void run_each_claim(void *context, fus_claims *claims, int worker)
{
    const plain_job *plain = context;
    for (int64_t task; fus_claim(claims, &task);)
        plain->run(plain->job, task, worker);
}

void fus_parallel(fus_task *run, void *job, int64_t count, int threads)
{
    fus_share_out(run_each_claim, &(plain_job){run, job}, count, threads);
}
