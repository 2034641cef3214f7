#include "target/cpu/export/parts.h"

#include "base/embedded.h"

#include <string.h>

/* See embed.cmake. */
static const char *shipped_text(void)
{
#include "shipped.inc"
    return fus_embedded_text(embedded);
}

const char *fus_shipped_sources(fus_arena *arena)
{
    fus_writer sources = {.arena = arena};
    for (const char *name = shipped_text(); (name = strchr(name, '\f'));) {
        const int length = (int)strcspn(++name, "\n");
        if (memchr(name, '/', (size_t)length) && strncmp(name + length - 2, ".c", 2) == 0)
            fus_write(&sources, " \\\n          %.*s", length, name);
    }
    return fus_text(&sources);
}

void fus_add_sources(fus_folder *export, const fus_blank *blanks)
{
    fus_add_skeleton(export, shipped_text(), blanks);
    fus_folder_text(export, "prelude.h", fus_kernel_prelude());
}
