#include "base/replace.h"

#include "base/clock.h"
#include "base/interrupt.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Where a file is written, and what that is then renamed to. */
typedef struct {
    const char *draft, *target;
    mode_t mode; /* Of the file that it replaces, or 0. */
    bool is_pending;
} staging;

static staging plan_staging(fus_arena *arena, const char *path, size_t serial)
{
    struct stat found = {0};
    if (stat(path, &found) == 0 && !S_ISREG(found.st_mode))
        return (staging){.draft = path}; /* A pipe or a device is written to, not replaced. */
    char resolved[PATH_MAX];
    const char *target = realpath(path, resolved) ? fus_format(arena, "%s", resolved) : path;
    const char *slash = strrchr(target, '/');
    /* In containers, the process that was killed here last time had the same number. */
    const char *draft =
        fus_format(arena, "%.*s.fusile-%ld-%" PRId64 "-%zu", slash ? (int)(slash + 1 - target) : 0,
                   target, (long)getpid(), fus_nanoseconds(), serial);
    return (staging){.draft = draft, .target = target, .mode = found.st_mode};
}

static bool write_draft(const fus_output_file *file, staging *stage)
{
    FILE *stream = fopen(stage->draft, stage->target ? "wbx" : "wb");
    if (!stream)
        return false;
    stage->is_pending = stage->target != NULL;
    if (stage->mode)
        (void)fchmod(fileno(stream), stage->mode & ACCESSPERMS); /* Not every file system can. */
    bool is_written = true;
    for (size_t i = 0; is_written && i < sizeof file->parts / sizeof *file->parts; i++)
        if (file->parts[i].size)
            is_written = fwrite(file->parts[i].bytes, file->parts[i].size, 1, stream) == 1;
    return fclose(stream) == 0 && is_written;
}

static fus_status cannot_write(const fus_output_file *file, fus_error *error)
{
    return fus_fail(error, FUS_SYSTEM, "cannot write %s: %s", file->path, strerror(errno));
}

static fus_status publish(const fus_output_file *files, staging *stages, size_t count,
                          fus_error *error)
{
    for (size_t i = 0; i < count; i++)
        if (!write_draft(&files[i], &stages[i]))
            return cannot_write(&files[i], error);
    for (size_t i = 0; i < count; i++) {
        if (stages[i].is_pending && rename(stages[i].draft, stages[i].target) != 0)
            return cannot_write(&files[i], error);
        stages[i].is_pending = false;
    }
    return FUS_OK;
}

fus_status fus_replace_files(fus_arena *arena, const fus_output_file *files, size_t count,
                             const fus_stamps *read, fus_error *error)
{
    staging *stages = FUS_NEW(arena, staging, count);
    bool may_block = false;
    for (size_t i = 0; i < count; i++) {
        FUS_TRY(fus_check_unread(read, files[i].path, error));
        stages[i] = plan_staging(arena, files[i].path, i);
        may_block |= !stages[i].target;
    }
    if (!may_block)
        fus_defer_interrupts();
    fus_status status = publish(files, stages, count, error);
    for (size_t i = 0; i < count; i++)
        if (stages[i].is_pending)
            (void)unlink(stages[i].draft);
    fus_allow_interrupts();
    return status;
}
