#include "target/targets.h"

#include "target/target.h"

#include <string.h>

extern const fus_target fus_cpu, fus_cuda, fus_ascend;

const fus_target *const fus_targets[] = {&fus_cpu, &fus_cuda,
#ifdef FUS_HAS_ASCEND
                                         &fus_ascend,
#endif
                                         NULL};

fus_status fus_find_target(const char *name, const fus_target **target, fus_error *error)
{
    for (const fus_target *const *known = fus_targets; *known; known++) {
        *target = *known;
        if (strcmp(name, (*known)->name) == 0)
            return FUS_OK;
    }
    if (strcmp(name, "ascend") == 0)
        return fus_fail(error, FUS_UNSUPPORTED, "'ascend' is not in this build: see FUSILE_ASCEND");
    return fus_fail(error, FUS_INVALID, "found '%s'; expected cpu, cuda or ascend", name);
}
