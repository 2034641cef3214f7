#include "base/embedded.h"

#include "base/integer.h"
#include "base/lock.h"

#include <stdalign.h>
#define ZLIB_CONST
#include <zlib.h>

static fus_lock lock;
/* zlib wants a window of 32 KiB, and less than that again. From here, it cannot run out. */
static struct {
    alignas(64) char bytes[128 << 10];
    int64_t used;
} memory;

static void *allocate(void *unused, uInt count, uInt size)
{
    (void)unused;
    char *start = memory.bytes + memory.used;
    memory.used += fus_round_up((int64_t)count * size, 64);
    return start;
}

const char *fus_embedded_text(fus_embedded embedded)
{
    fus_acquire(&lock);
    if (!embedded.text[0]) {
        z_stream stream = {.next_in = embedded.deflated,
                           .avail_in = embedded.deflated_bytes,
                           .next_out = (Bytef *)embedded.text,
                           .avail_out = embedded.length,
                           .zalloc = allocate};
        memory.used = 0;
        inflateInit2(&stream, -MAX_WBITS);
        inflate(&stream, Z_FINISH);
    }
    fus_release(&lock);
    return embedded.text;
}
