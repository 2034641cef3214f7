#include "base/stamp.h"

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

fus_status fus_check_unchanged(const fus_stamp *stamp, const struct stat *now, fus_error *error)
{
    const struct stat *then = &stamp->facts;
    struct stat found;
    if (!now && stat(stamp->path, &found) == 0)
        now = &found;
    if (now && is_same_file(then, now) && then->st_size == now->st_size &&
        then->st_mtim.tv_sec == now->st_mtim.tv_sec &&
        then->st_mtim.tv_nsec == now->st_mtim.tv_nsec)
        return FUS_OK;
    return fus_fail(error, FUS_SYSTEM, "%s: the file changed while it was being read", stamp->path);
}

fus_status fus_check_unread(const fus_stamps *read, const char *path, fus_error *error)
{
    struct stat found;
    if (stat(path, &found) != 0)
        return FUS_OK;
    for (uint32_t i = 0; i < read->count; i++)
        if (is_same_file(&found, &read->items[i].facts))
            return fus_fail(error, FUS_INVALID,
                            "cannot replace %s: the command has read that file, as %s; "
                            "write somewhere else",
                            path, read->items[i].path);
    return FUS_OK;
}
