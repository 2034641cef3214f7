#include "frontend/onnx/weights.h"

#include "base/integer.h"
#include "base/pages.h"
#include "base/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum {
    LINE_BYTES = 64,
    PIECE_BYTES = FUS_HUGE_PAGE_BYTES,
    /* Where the kernel must first compact memory, or a hypervisor provide it, a fresh huge page
     * costs several times as much as small ones. Runs repay that only if they stream through far
     * more than the TLB covers. */
    FEWEST_BYTES_IN_HUGE_PAGES = 32 << 20,
    ENDED_EARLY = -1,
};

typedef struct {
    const fus_extent *extent;
    char *to;
    int64_t offset, size;
    int problem; /* An errno, or ENDED_EARLY. */
} piece;

typedef struct {
    FILE *model;
    FUS_LIST(piece) pieces;
    int64_t bytes;
} reading;

static fus_hash key_of(const fus_wanted_weight *weight)
{
    return fus_hash_bytes(&(uintptr_t){(uintptr_t)weight->tensor}, sizeof(uintptr_t));
}

void fus_want_weight(fus_weight_reader *reader, fus_wanted_weight weight)
{
    fus_arena *arena = &reader->program->arena;
    if (fus_table_get(&reader->first_wanted, key_of(&weight)) == FUS_ABSENT)
        fus_table_set(arena, &reader->first_wanted, key_of(&weight), reader->wanted.count);
    FUS_PUSH(arena, reader->wanted, weight);
}

static uint32_t first_like(const fus_weight_reader *reader, uint32_t index)
{
    return fus_table_get(&reader->first_wanted, key_of(&reader->wanted.items[index]));
}

/* What a weight takes of the block for tables, or of that for all others. */
static size_t room_for(const fus_weight_reader *reader, uint32_t index, bool of_tables)
{
    const fus_wanted_weight *weight = &reader->wanted.items[index];
    const bool is_there = weight->is_table == of_tables && first_like(reader, index) == index;
    return is_there ? (size_t)fus_round_up((int64_t)weight->extent.size + 1, LINE_BYTES) : 0;
}

static void lay_out(fus_weight_reader *reader, uint32_t start, bool of_tables, reading *job)
{
    fus_arena *arena = &reader->program->arena;
    size_t total = 0;
    for (uint32_t i = start; i < reader->wanted.count && total <= PTRDIFF_MAX / 2; i++)
        total += room_for(reader, i, of_tables);
    char *next = !of_tables && total >= FEWEST_BYTES_IN_HUGE_PAGES
                     ? fus_alloc_weights(arena, total)
                     : fus_alloc(arena, total + LINE_BYTES, 1);
    next += -(uintptr_t)next % LINE_BYTES;
    job->bytes += (int64_t)total;

    for (uint32_t i = start; i < reader->wanted.count; i++) {
        const size_t room = room_for(reader, i, of_tables);
        if (room == 0)
            continue;
        const fus_extent *extent = &reader->wanted.items[i].extent;
        for (int64_t at = 0, size = (int64_t)extent->size; at < size; at += PIECE_BYTES)
            FUS_PUSH(arena, job->pieces,
                     (piece){extent, next + at, extent->offset + at,
                             .size = fus_min(PIECE_BYTES, size - at)});
        reader->data.items[i] = next;
        next += room;
    }
}

static int read_from(int file, const piece *part)
{
    for (int64_t done = 0; done < part->size;) {
        const ssize_t count =
            pread(file, part->to + done, (size_t)(part->size - done), part->offset + done);
        if (count > 0)
            done += count;
        else if (count == 0 || errno != EINTR)
            return count == 0 ? ENDED_EARLY : errno;
    }
    return 0;
}

/* A model may have more files than a process may have open, so each piece opens its own. */
static void read_piece(void *context, int64_t task, int worker)
{
    (void)worker;
    const reading *job = context;
    piece *part = &job->pieces.items[task];
    if (!part->extent->name) {
        part->problem = read_from(fileno(job->model), part);
        return;
    }
    const int file = open(part->extent->file.path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    part->problem = file < 0 ? errno : read_from(file, part);
    if (file >= 0)
        close(file);
}

static fus_status check_piece(const piece *part, fus_error *error)
{
    if (!part->problem)
        return FUS_OK;
    fus_describe(error, FUS_SYSTEM, "%s",
                 part->problem == ENDED_EARLY ? "it ended early" : strerror(part->problem));
    if (part->extent->name)
        fus_locate(error, "external file \"%s\"", part->extent->name);
    return FUS_SYSTEM;
}

fus_status fus_read_weights(fus_weight_reader *reader, fus_error *error)
{
    const uint32_t start = reader->data.count;
    while (reader->data.count < reader->wanted.count)
        FUS_PUSH(&reader->program->arena, reader->data, NULL);
    reading job = {.model = reader->source->file};
    lay_out(reader, start, false, &job);
    lay_out(reader, start, true, &job);

    const int threads = (int)fus_min(reader->source->threads, 1 + job.bytes / PIECE_BYTES);
    fus_parallel(read_piece, &job, job.pieces.count, threads);
    for (uint32_t i = 0; i < job.pieces.count; i++)
        FUS_TRY(check_piece(&job.pieces.items[i], error));
    for (uint32_t i = start; i < reader->wanted.count; i++)
        reader->wanted.items[i].literal->data = reader->data.items[first_like(reader, i)];
    return FUS_OK;
}
