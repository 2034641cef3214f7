#include "target/cpu/export/parts.h"

#define ZLIB_CONST
#include <string.h>
#include <zlib.h>

#include "shipped.inc" /* See embed.cmake. */

static void *allocate(void *arena, uInt count, uInt size)
{
    return fus_alloc(arena, count, size);
}

static void leave_to_arena(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

/* The bytes are our own and the arena does not return without memory, so this cannot fail. */
static char *shipped_text(fus_arena *arena)
{
    enum { AS_GZIP = 16 };
    char *text = FUS_NEW(arena, char, SHIPPED_BYTES + 1);
    z_stream stream = {.next_in = shipped,
                       .avail_in = sizeof shipped,
                       .next_out = (Bytef *)text,
                       .avail_out = SHIPPED_BYTES,
                       .zalloc = allocate,
                       .zfree = leave_to_arena,
                       .opaque = arena};
    inflateInit2(&stream, AS_GZIP + MAX_WBITS);
    inflate(&stream, Z_FINISH);
    return text;
}

const char *fus_shipped_sources(fus_arena *arena)
{
    fus_writer sources = {.arena = arena};
    for (const char *name = shipped_text(arena); (name = strchr(name, '\f'));) {
        const int length = (int)strcspn(++name, "\n");
        if (memchr(name, '/', (size_t)length) && strncmp(name + length - 2, ".c", 2) == 0)
            fus_write(&sources, " \\\n          %.*s", length, name);
    }
    return fus_text(&sources);
}

void fus_add_sources(fus_folder *export, const fus_blank *blanks)
{
    fus_add_skeleton(export, shipped_text(export->arena), blanks);
    fus_folder_text(export, "prelude.h", fus_kernel_prelude());
}
