#include "frontend/load.h"

#include "base/integer.h"
#include "base/stack.h"
#include "frontend/mlir/mlir.h"
#include "frontend/onnx/onnx.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    fus_source source;
    struct stat facts; /* Of its file, if it has one. */
    fus_arena scratch;
    fus_program *program;
} reading;

static fus_status check_size(size_t size, bool is_mlir, fus_error *error)
{
    if (size <= INT_MAX)
        return FUS_OK;
    return fus_fail(error, FUS_UNSUPPORTED, "found %zu bytes, and the limit is 2 GiB%s", size,
                    is_mlir ? "" : ": save the weights as external data");
}

/* Makes the first `count` bytes of the file the source's. */
static fus_status read_start(reading *task, size_t count, fus_error *error)
{
    FILE *file = task->source.file;
    void *bytes = fus_alloc(&task->scratch, count, 1);
    task->source.bytes = bytes;
    if (fseeko(file, 0, SEEK_SET) == 0 && fread(bytes, 1, count, file) == count)
        return FUS_OK;
    return fus_fail(error, FUS_SYSTEM, "%s", feof(file) ? "it ended early" : strerror(errno));
}

static fus_status read_program(void *job, fus_error *error)
{
    reading *task = job;
    fus_source *source = &task->source;
    if (source->size == 0)
        return fus_fail(error, FUS_INVALID, "not a model: it is empty");
    fus_source head = *source;
    if (source->file) {
        fus_arena *arena = &task->program->arena;
        FUS_PUSH(arena, task->program->files,
                 (fus_stamp){fus_format(arena, "%s", source->path), task->facts});
        head.size = (size_t)fus_min((int64_t)source->size, FUS_HEAD_BYTES);
        FUS_TRY(read_start(task, head.size, error));
        head.bytes = source->bytes;
    }
    const bool is_mlir = fus_is_mlir(&head);
    FUS_TRY(check_size(source->size, is_mlir, error));
    if (is_mlir)
        return fus_read_mlir(source, task->program, error);
    if (source->entry.function || source->entry.grid[0])
        return fus_fail(error, FUS_INVALID, "option '%s' is for MLIR, and this is read as ONNX",
                        source->entry.function ? "entry" : "grid");
    FUS_TRY(fus_read_onnx(source, task->program, error));
    return fus_program_finish(task->program, error);
}

/* A lone file may be renamed or replaced meanwhile, since the one that is open stays whole. One
 * with external data may not: that could be the new model's. */
static fus_status check_files_unchanged(const fus_stamps *files, FILE *model, fus_error *error)
{
    struct stat now;
    if (files->count == 1 && fstat(fileno(model), &now) == 0)
        return fus_check_unchanged(&files->items[0], &now, error);
    for (uint32_t i = 0; i < files->count; i++)
        FUS_TRY(fus_check_unchanged(&files->items[i], NULL, error));
    return FUS_OK;
}

static fus_status read_source(reading task, fus_program **program, fus_error *error)
{
    FILE *file = task.source.file;
    FUS_TRY(fus_program_new(&task.program, error));
    fus_status status = fus_guarded_deep(read_program, &task, error);
    fus_arena_release(&task.scratch);
    /* A change is also the true cause of whatever else went wrong. */
    if (check_files_unchanged(&task.program->files, file, error) != FUS_OK)
        status = FUS_SYSTEM;
    if (status == FUS_OK)
        *program = task.program;
    else
        fus_program_free(task.program);
    return status;
}

static fus_status read_stream(fus_source source, fus_program **program, fus_error *error)
{
    struct stat facts;
    if (fstat(fileno(source.file), &facts) != 0)
        return fus_fail(error, FUS_SYSTEM, "%s", strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return fus_fail(error, FUS_INVALID, "not a model: it is %s",
                        S_ISDIR(facts.st_mode) ? "a directory" : "not a regular file");
    source.size = (size_t)facts.st_size;
    return read_source((reading){.source = source, .facts = facts}, program, error);
}

static fus_entry_point or_default(const fus_entry_point *entry)
{
    return entry ? *entry : (fus_entry_point){0};
}

/* A reader of text starts its own messages with file:line:column. */
static bool is_located(const fus_error *error, const char *path)
{
    return strncmp(error->message, path, strlen(path)) == 0 && error->message[strlen(path)] == ':';
}

fus_status fus_read_file(const char *path, const fus_entry_point *entry, int threads,
                         fus_program **program, fus_error *error)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "r");
    if (!file) {
        fus_describe(error, FUS_SYSTEM, "%s: %s", path, strerror(errno));
        if (descriptor >= 0)
            close(descriptor);
        return FUS_SYSTEM;
    }
    fus_status status = read_stream(
        (fus_source){.path = path, .entry = or_default(entry), .file = file, .threads = threads},
        program, error);
    (void)fclose(file);
    if (status != FUS_OK && error && !is_located(error, path))
        fus_locate(error, "%s", path);
    return status;
}

fus_status fus_read_bytes(const void *bytes, size_t size, const fus_entry_point *entry,
                          fus_program **program, fus_error *error)
{
    return read_source(
        (reading){.source = {.bytes = bytes, .size = size, .entry = or_default(entry)}}, program,
        error);
}
