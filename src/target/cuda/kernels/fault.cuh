/* As in program.h. Only an export has the messages. */
struct fus_message {
    char before[896], after[127];
    bool has_culprit;
};

struct fus_fault {
    u64 requirement; /* Counted from 1. */
    i64 culprit;
    fus_message message;
};

/* One warp records the first of some requirements that is broken, unless there is an earlier fault.
 * The buffers are the fault, and then a flag and a culprit for each. The number counts those before
 * them. */
template <int Buffers>
FUS_INLINE void fus_record_fault(const fus_arguments<Buffers, 1> &a, const fus_message *messages)
{
    u32 broken = ~0U;
    for (u32 r = threadIdx.x; r < Buffers / 2; r += FUS_WARP)
        broken = fus_min(broken, *(const u8 *)a.buffers[1 + 2 * r] ? r : ~0U);
    broken = fus_fold_team<u32, fus_min, FUS_WARP, 1, FUS_WARP>(broken);
    if (broken == ~0U || threadIdx.x > 0)
        return;
    fus_fault *fault = (fus_fault *)a.buffers[0];
#ifdef __CUDACC_RTC__
    if (!fault) { /* The caller's own graph is replaying, and no run is there to fail. */
        assert(!"Fusile found bad data, such as an index out of range; run uncaptured for details");
        return;
    }
#endif
    if (fault->requirement)
        return;
    const void *culprit = a.buffers[2 + 2 * broken];
    fault->culprit = culprit == a.buffers[1 + 2 * broken] ? 0 : *(const i64 *)culprit;
    if (messages)
        fault->message = messages[broken];
    __threadfence_system();
    fault->requirement = a.numbers[0] + broken + 1;
}
