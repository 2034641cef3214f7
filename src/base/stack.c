#include "base/stack.h"

#ifdef FUS_SANITIZED /* Sanitizers must know every stack. */

fus_status fus_guarded_deep(fus_status (*work)(void *job, fus_error *error), void *job,
                            fus_error *error)
{
    return fus_guarded(work, job, error);
}

#else

#include <stdatomic.h>
#include <sys/mman.h>
#include <ucontext.h>

/* As much as a main thread has. Only the pages that are reached take memory. */
enum { STACK_BYTES = 8 << 20, FENCE_BYTES = 64 << 10 };

typedef struct {
    fus_status (*work)(void *job, fus_error *error);
    void *job;
    fus_error *error;
    fus_status status;
} call;

static _Thread_local call *starting; /* makecontext passes no pointers. */

/* Mapping a stack takes as long as making a small plan, so one is kept. */
static _Atomic(void *) spare;

static void *take_stack(void)
{
    void *stack = atomic_exchange(&spare, NULL);
    if (stack)
        return stack;
    stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED)
        return NULL;
    mprotect(stack, FENCE_BYTES, PROT_NONE);
    return stack;
}

static void return_stack(void *stack)
{
    void *other = atomic_exchange(&spare, stack);
    if (other)
        munmap(other, STACK_BYTES);
}

static void start(void)
{
    call *self = starting;
    self->status = fus_guarded(self->work, self->job, self->error);
}

/* Apart, since getcontext returns twice as far as a compiler knows. */
static void prepare(ucontext_t *callee, ucontext_t *caller, void *stack)
{
    getcontext(callee);
    callee->uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    callee->uc_link = caller;
    makecontext(callee, start, 0);
}

fus_status fus_guarded_deep(fus_status (*work)(void *job, fus_error *error), void *job,
                            fus_error *error)
{
    void *stack = take_stack();
    if (!stack)
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    call self = {work, job, error, FUS_OK};
    ucontext_t caller, callee;
    prepare(&callee, &caller, stack);
    starting = &self;
    swapcontext(&caller, &callee);
    starting = NULL;
    return_stack(stack);
    return self.status;
}

#endif
