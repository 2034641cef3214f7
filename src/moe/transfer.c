#include "moe/transfer.h"

#include "base/buffer.h"
#include "base/integer.h"

#include <string.h>
#include <sys/statvfs.h>

enum {
    /* Under 64 KiB, which Open MPI sends over TCP without first asking the receiver. */
    CHUNK_BYTES = 60 << 10,
    PAGE_BYTES = 4096,
};

/* The rows that go one way between two ranks. */
struct fus_stream {
    char *rows;
    int64_t count, chunk_rows;
    int64_t done; /* Rows that have been sent, or have come. */
    int first_message;
};

/* Setting up */

fus_status fus_prepare_transfers(fus_transfer *transfer, fus_channel *channel, fus_arena *arena,
                                 fus_capacity capacity, fus_error *error)
{
    transfer->channel = channel;
    transfer->windows = FUS_NEW(arena, char *, channel->size);
    transfer->outgoing = FUS_NEW(arena, fus_stream, channel->size);
    transfer->incoming = FUS_NEW(arena, fus_stream, channel->size);
    fus_reserve_messages(channel, arena, capacity.home_rows + capacity.guest_rows);
    void *copies = NULL; /* Pages that no remote rank fills are never touched. */
    FUS_TRY(fus_buffer_new((size_t)(capacity.guest_rows * capacity.row_bytes), &copies, error));
    transfer->copies = copies;
    return FUS_OK;
}

/* MPI backs windows by a file there. If that does not fit, only one of the ranks finds out. */
static bool shared_memory_holds(int64_t bytes)
{
    struct statvfs space;
    return statvfs("/dev/shm", &space) == 0 &&
           (double)space.f_bavail * (double)space.f_frsize > 1.1 * (double)bytes;
}

static int find_neighbours(MPI_Comm comm, int64_t bytes, int ranks_per_window, MPI_Comm *neighbours)
{
    MPI_Comm host = MPI_COMM_NULL;
    int code = MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    if (code != MPI_SUCCESS)
        return code;
    int place = 0, size = 0;
    MPI_Comm_rank(host, &place);
    MPI_Comm_size(host, &size);
    int fits = shared_memory_holds(bytes * size);
    code = MPI_Allreduce(MPI_IN_PLACE, &fits, 1, MPI_INT, MPI_LAND, host);
    if (code == MPI_SUCCESS)
        code = MPI_Comm_split(host, fits ? place / ranks_per_window : place, 0, neighbours);
    MPI_Comm_free(&host);
    return code;
}

/* Only written pages take room in /dev/shm. Unless a window takes its own at once, the next group
 * counts on the same room, and the last to use it dies of SIGBUS. A lone rank's is not there. */
static void take_room(void *window, int64_t bytes, MPI_Comm neighbours)
{
    int count = 0;
    MPI_Comm_size(neighbours, &count);
    if (count > 1)
        memset(window, 0, (size_t)bytes);
}

static void find_windows(fus_transfer *transfer, MPI_Comm neighbours)
{
    MPI_Group everyone = MPI_GROUP_NULL, near = MPI_GROUP_NULL;
    MPI_Comm_group(transfer->channel->comm, &everyone);
    MPI_Comm_group(neighbours, &near);
    int count = 0;
    MPI_Group_size(near, &count);
    for (int place = 0; place < count; place++) {
        int peer = 0, unit = 0;
        MPI_Aint bytes = 0;
        MPI_Group_translate_ranks(near, 1, &place, everyone, &peer);
        MPI_Win_shared_query(transfer->window, place, &bytes, &unit, &transfer->windows[peer]);
        /* Mappings start on a page, so this is the same byte in every process. */
        transfer->windows[peer] += -(uintptr_t)transfer->windows[peer] & (PAGE_BYTES - 1);
    }
    MPI_Group_free(&everyone);
    MPI_Group_free(&near);
}

fus_status fus_open_windows(fus_transfer *transfer, fus_capacity capacity, int ranks_per_window,
                            fus_error *error)
{
    fus_channel *channel = transfer->channel;
    int64_t bytes = capacity.home_rows * capacity.row_bytes + PAGE_BYTES;
    MPI_Comm neighbours = MPI_COMM_NULL;
    FUS_TRY(fus_call_mpi(
        channel, find_neighbours(channel->comm, bytes, ranks_per_window, &neighbours), error));
    void *own = NULL;
    int code =
        MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, neighbours, &own, &transfer->window);
    if (code == MPI_SUCCESS) {
        take_room(own, bytes, neighbours);
        find_windows(transfer, neighbours);
        code = MPI_Win_lock_all(MPI_MODE_NOCHECK, transfer->window);
    }
    MPI_Comm_free(&neighbours);
    return fus_call_mpi(channel, code, error);
}

void fus_close_transfers(fus_transfer *transfer)
{
    if (transfer->windows && transfer->windows[transfer->channel->rank]) {
        MPI_Win_unlock_all(transfer->window);
        MPI_Win_free(&transfer->window);
    }
    fus_buffer_free(transfer->copies);
}

/* Transferring */

/* Posts the chunk that starts at this row. */
static fus_status post_chunk(fus_transfer *transfer, fus_message message, const fus_stream *stream,
                             int64_t row, fus_error *error)
{
    fus_span chunk = {stream->rows + row * transfer->row_bytes, 0};
    if (!transfer->windows[message.peer])
        chunk.bytes = fus_min(stream->chunk_rows, stream->count - row) * transfer->row_bytes;
    return fus_post(transfer->channel, message, chunk, error);
}

static fus_stream stream_at(const fus_transfer *transfer, int peer, char *rows, int64_t count)
{
    int64_t chunk_rows = transfer->windows[peer] ? count : CHUNK_BYTES / transfer->row_bytes;
    return (fus_stream){.rows = rows,
                        .count = count,
                        .chunk_rows = fus_max(chunk_rows, 1),
                        .done = peer == transfer->channel->rank ? count : 0,
                        .first_message = transfer->channel->count};
}

fus_status fus_begin_transfer(fus_transfer *transfer, fus_direction direction, int64_t row_bytes,
                              const fus_slice *home, const fus_slice *guests, fus_error *error)
{
    bool is_homeward = direction == FUS_TO_HOME;
    char *next_copy = transfer->copies;
    transfer->row_bytes = row_bytes;
    MPI_Win_sync(transfer->window);
    for (int peer = 0; peer < transfer->channel->size; peer++) {
        char *ours = transfer->windows[transfer->channel->rank] + home[peer].first * row_bytes;
        char *theirs = next_copy;
        if (transfer->windows[peer])
            theirs = transfer->windows[peer] + guests[peer].first * row_bytes;
        else
            next_copy += guests[peer].rows * row_bytes;

        fus_stream *out = &transfer->outgoing[peer], *in = &transfer->incoming[peer];
        *out = is_homeward ? stream_at(transfer, peer, theirs, guests[peer].rows)
                           : stream_at(transfer, peer, ours, home[peer].parcels);
        *in = is_homeward ? stream_at(transfer, peer, ours, home[peer].rows)
                          : stream_at(transfer, peer, theirs, guests[peer].parcels);
        for (int64_t row = in->done; row < in->count; row += in->chunk_rows)
            FUS_TRY(post_chunk(transfer, (fus_message){peer, true}, in, row, error));
    }
    return FUS_OK;
}

char *fus_outgoing_row(const fus_transfer *transfer, int peer, int64_t row)
{
    return transfer->outgoing[peer].rows + row * transfer->row_bytes;
}

fus_status fus_release_row(fus_transfer *transfer, int peer, int64_t row, fus_error *error)
{
    fus_stream *stream = &transfer->outgoing[peer];
    int64_t first = stream->done;
    if (row < first || row + 1 < fus_min(first + stream->chunk_rows, stream->count))
        return FUS_OK;
    stream->done = row + 1;
    MPI_Win_sync(transfer->window);
    return post_chunk(transfer, (fus_message){peer, false}, stream, first, error);
}

fus_status fus_incoming_row(fus_transfer *transfer, int peer, int64_t row, const char **data,
                            fus_error *error)
{
    fus_stream *stream = &transfer->incoming[peer];
    for (; stream->done <= row; stream->done += stream->chunk_rows) {
        int chunk = (int)(stream->done / stream->chunk_rows);
        FUS_TRY(fus_await_message(transfer->channel, stream->first_message + chunk, error));
        MPI_Win_sync(transfer->window);
    }
    *data = stream->rows + row * transfer->row_bytes;
    return FUS_OK;
}

fus_status fus_end_transfer(fus_transfer *transfer, fus_error *error)
{
    MPI_Win_sync(transfer->window);
    return fus_await_all(transfer->channel, error);
}
