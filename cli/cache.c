#include "command.h"

#include "base/disk_cache.h"

#include <inttypes.h>

static fus_status cache(invocation *call, fus_error *error)
{
    const char *directory = call->options->cache_dir;
    if (!*directory)
        return fus_fail(error, FUS_INVALID, "there is no cache: set HOME or FUSILE_CACHE_DIR");
    if (flag_value(&call->arguments, FLAG_CLEAR))
        FUS_TRY(fus_cache_clear(directory, error));
    fus_cache_usage usage;
    FUS_TRY(fus_cache_measure(directory, &usage, error));

    if (!call->json) {
        fus_line(&call->report, "%s\nlibraries: %" PRId64 "; %.1f of %" PRId64 " MiB used",
                 directory, usage.libraries, (double)usage.bytes / (1 << 20),
                 FUS_CACHE_BYTES >> 20);
        return FUS_OK;
    }
    fus_json_open_object(call->json, NULL);
    fus_json_string(call->json, "directory", directory);
    fus_json_int(call->json, "libraries", usage.libraries);
    fus_json_int(call->json, "bytes", usage.bytes);
    fus_json_int(call->json, "limit_bytes", FUS_CACHE_BYTES);
    fus_json_close_object(call->json);
    return FUS_OK;
}

const command cache_command = {
    .name = "cache",
    .summary = "Show or clear the cache of compiled kernels.",
    .flags = WITH(CLEAR),
    .perform = cache,
};
