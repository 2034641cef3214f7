#include "support/fence.h"

#include "base/integer.h"
#include "support/test.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void *new_fenced(fences *owner, size_t size, bool at_start)
{
    size_t page = (size_t)getpagesize();
    size_t usable = (size_t)fus_round_up((int64_t)size, (int64_t)page);
    char *start = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(start, MAP_FAILED);
    FUS_PUSH(owner->arena, owner->mappings, (mapping){start, usable + 2 * page});
    assert_int_equal(mprotect(start + page, usable, PROT_READ | PROT_WRITE), 0);
    memset(start + page, 0xfb, usable);
    return start + page + (at_start ? 0 : usable - size);
}

void release_fences(fences *owner)
{
    for (uint32_t i = 0; i < owner->mappings.count; i++)
        assert_int_equal(munmap(owner->mappings.items[i].start, owner->mappings.items[i].size), 0);
    owner->mappings.count = 0;
}
