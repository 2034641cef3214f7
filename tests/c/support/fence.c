#include "support/fence.h"

#include "base/integer.h"
#include "support/test.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FENCE_BYTES = 1 << 16 }; /* Whole pages on every system. */

/* `usable` is whole pages too. */
static char *map_between_fences(size_t usable)
{
    char *all = mmap(NULL, usable + 2 * FENCE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(all, MAP_FAILED);
    if (usable > 0) /* QEMU refuses an empty range. */
        assert_int_equal(mprotect(all + FENCE_BYTES, usable, PROT_READ | PROT_WRITE), 0);
    return all + FENCE_BYTES;
}

void *new_fenced(fences *owner, size_t size, bool at_start)
{
    size_t usable = (size_t)fus_round_up((int64_t)size, getpagesize());
    char *start = memset(map_between_fences(usable), 0xfb, usable);
    FUS_PUSH(owner->arena, owner->mappings,
             (mapping){start - FENCE_BYTES, usable + 2 * FENCE_BYTES});
    return start + (at_start ? 0 : usable - size);
}

void release_fences(fences *owner)
{
    for (uint32_t i = 0; i < owner->mappings.count; i++)
        assert_int_equal(munmap(owner->mappings.items[i].start, owner->mappings.items[i].size), 0);
    owner->mappings.count = 0;
}

void *fenced(int slot, size_t bytes, bool at_start)
{
    static char *slots[FENCED_SLOTS];
    assert_true(bytes <= FENCED_BYTES);
    if (!slots[slot])
        slots[slot] = map_between_fences(FENCED_BYTES);
    return slots[slot] + (at_start ? 0 : FENCED_BYTES - bytes);
}
