#include "frontend/onnx/external.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char *entry(const Fus__Onnx__Tensor *tensor, const char *key)
{
    for (size_t i = 0; i < tensor->n_external; i++)
        if (strcmp(tensor->external[i]->key, key) == 0)
            return tensor->external[i]->value;
    return NULL;
}

/* Leaves *number alone if there is no such entry. */
static fus_status read_number(const Fus__Onnx__Tensor *tensor, const char *key, int64_t *number,
                              fus_error *error)
{
    const char *text = entry(tensor, key);
    if (!text)
        return FUS_OK;
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    if (end == text || *end || errno || *number < 0)
        return fus_fail(error, FUS_INVALID, "external %s: found \"%s\", expected a count of bytes",
                        key, text);
    return FUS_OK;
}

static const char *folder_of(fus_arena *arena, const char *path)
{
    return dirname(fus_format(arena, "%s", path));
}

static bool lies_in(const char *real_path, const char *folder)
{
    char real_folder[PATH_MAX];
    if (!realpath(folder, real_folder))
        return false;
    size_t length = strcmp(real_folder, "/") == 0 ? 0 : strlen(real_folder);
    return strncmp(real_path, real_folder, length) == 0 && real_path[length] == '/';
}

/* A model that is itself a link has two folders. Download caches need the second: they keep the
 * model and its weights in one folder, and give out links to both. */
static bool lies_with_model(fus_arena *arena, const char *real_path, const char *model_path)
{
    char real_model[PATH_MAX];
    return lies_in(real_path, folder_of(arena, model_path)) ||
           (realpath(model_path, real_model) && lies_in(real_path, folder_of(arena, real_model)));
}

static fus_status resolve(fus_arena *arena, const char *model_path, fus_extent *extent,
                          fus_error *error)
{
    const char *name = extent->name;
    if (!name)
        return fus_fail(error, FUS_INVALID, "its external data has no location");
    if (!model_path)
        return fus_fail(error, FUS_INVALID,
                        "its data is in the file \"%s\", so the model must be loaded by its path",
                        name);
    const bool is_absolute = name[0] == '/';
    char real_path[PATH_MAX];
    const char *joined = fus_format(arena, "%s/%s", folder_of(arena, model_path), name);
    if (!is_absolute && !realpath(joined, real_path))
        return fus_fail(error, FUS_INVALID, "external file \"%s\": %s", name, strerror(errno));
    if (is_absolute || !lies_with_model(arena, real_path, model_path))
        return fus_fail(error, FUS_INVALID, "external file \"%s\" is outside the model's folder",
                        name);
    extent->file.path = fus_format(arena, "%s", real_path);
    return FUS_OK;
}

fus_status fus_find_external(fus_arena *arena, const Fus__Onnx__Tensor *tensor,
                             const char *model_path, size_t size, fus_extent *extent,
                             fus_error *error)
{
    *extent = (fus_extent){.name = entry(tensor, "location"), .size = size};
    int64_t length = (int64_t)size;
    FUS_TRY(read_number(tensor, "offset", &extent->offset, error));
    FUS_TRY(read_number(tensor, "length", &length, error));
    if (length != (int64_t)size)
        return fus_fail(error, FUS_INVALID, "external length: found %" PRId64 ", expected %zu",
                        length, size);
    FUS_TRY(resolve(arena, model_path, extent, error));

    struct stat *facts = &extent->file.facts;
    if (stat(extent->file.path, facts) != 0 || !S_ISREG(facts->st_mode))
        return fus_fail(error, FUS_INVALID, "external file \"%s\" is not a regular file",
                        extent->name);
    if (extent->offset > facts->st_size - length)
        return fus_fail(error, FUS_INVALID,
                        "external file \"%s\": found %" PRId64
                        " bytes, expected %zu from offset %" PRId64,
                        extent->name, (int64_t)facts->st_size, size, extent->offset);
    return FUS_OK;
}
