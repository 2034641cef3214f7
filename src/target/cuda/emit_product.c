/* A contraction: its prologues and epilogue, as the functions that kernels/product.cuh takes. */
#include "base/integer.h"
#include "target/cuda/emit.h"

#include <inttypes.h>

/* In slices. Longer runs in a deep sum keep both levels of it short. */
enum { RUN = 4, DEEP_RUN = 16, DEEP_TERMS = 4096 };

static void place(fus_cuda_emitter *e, fus_axes axes, const char *position)
{
    fus_cuda_declare_coordinates(e, axes);
    fus_cuda_set_coordinates(e, axes, position);
}

static void close_function(fus_cuda_emitter *e)
{
    e->body.depth--;
    fus_line(&e->body, "};");
    for (uint32_t s = 1; s < e->kernel->body.count; s++)
        e->values[s].is_written = false;
}

/* What a value differs by depends on where the lanes lie. */
static void lay_lanes(fus_cuda_emitter *e, int axis, int lanes)
{
    fus_cuda_schedule *schedule = fus_copy(e->scratch, e->schedule, 1, sizeof *schedule);
    schedule->lanes = lanes;
    e->schedule = schedule;
    e->geometry.lane_axis = axis;
    fus_cuda_classify_values(e);
}

static void write_prologue(fus_cuda_emitter *e, int side, fus_dtype dtype)
{
    const fus_roles *roles = &e->kernel->roles;
    const fus_axes lines = side ? roles->right : roles->left;
    const fus_cuda_feed feed = e->schedule->product.feeds[side];
    lay_lanes(e, fus_last_axis(feed.along_terms ? roles->serial : lines), feed.lanes);

    uint32_t factor = fus_cuda_contraction(e->kernel)->args[side];
    const fus_statement *widening = fus_cuda_statement(e, factor);
    if (widening->action == FUS_COMPUTE && widening->op == FUS_OP_CAST &&
        fus_cuda_statement(e, widening->args[0])->dtype == dtype)
        factor = widening->args[0];
    bool *is_wanted = FUS_NEW(e->scratch, bool, e->kernel->body.count);
    is_wanted[factor] = true;

    const char *type = fus_dtype_tag(dtype);
    fus_open(&e->body, "const auto %s = [&](index line, index term, %s (&lanes)[%d])",
             side ? "right" : "left", type, feed.lanes);
    place(e, lines, side ? "first_column + line" : "first_row + line");
    place(e, roles->serial, "term");
    fus_cuda_write_statements(e, is_wanted);
    fus_line(&e->body, "%slanes[e] = fus_cast<%s>(%s);", fus_cuda_loops(e, false, true), type,
             fus_cuda_value_at(e, factor));
    close_function(e);
}

static void write_epilogue(fus_cuda_emitter *e, uint32_t contract)
{
    lay_lanes(e, FUS_NO_AXIS, 1);
    bool *is_wanted = FUS_NEW(e->scratch, bool, e->kernel->body.count);
    for (uint32_t s = 1; s < e->kernel->body.count; s++)
        is_wanted[s] = fus_writes_memory(fus_cuda_statement(e, s));
    fus_open(&e->body, "const auto finish = [&](index row, index column, %s v%" PRIu32 ")",
             fus_dtype_tag(fus_cuda_statement(e, contract)->dtype), contract);
    place(e, e->kernel->roles.left, "first_row + row");
    place(e, e->kernel->roles.right, "first_column + column");
    e->values[contract].is_written = true;
    fus_cuda_write_statements(e, is_wanted);
    close_function(e);
}

/* Whether some access of the epilogue steps by one from row to row. */
static bool finishes_down_columns(const fus_kernel *kernel)
{
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        const fus_statement *statement = &kernel->body.items[s];
        if (fus_touches_memory(statement) &&
            fus_strided_axes(&statement->access.at) & kernel->roles.right &&
            fus_stride_on(statement, fus_last_axis(kernel->roles.left)) == 1)
            return true;
    }
    return false;
}

static const char *truth(bool condition)
{
    return condition ? "true" : "false";
}

static const char *first_line(fus_cuda_emitter *e, const char *role, fus_axes axes, int tile)
{
    const int64_t lines = fus_points(&e->kernel->space, axes);
    return fus_format(e->scratch, "%s * %d", fus_cuda_peel(e, "block", role, lines, tile), tile);
}

static void write_call(fus_cuda_emitter *e, const fus_statement *contract)
{
    fus_writer *w = &e->body;
    const fus_kernel *kernel = e->kernel;
    const fus_roles *roles = &kernel->roles;
    const char *arithmetic =
        fus_format(e->scratch, "%s, fus_multiply_add%s", fus_dtype_tag(contract->dtype),
                   contract->op == FUS_OP_PAIR ? "_pairs" : "");
    const fus_cuda_product *tile = &e->schedule->product;
    if (tile->is_alone) {
        fus_write(w, "fus_multiply_alone<%s>(", arithmetic);
    } else {
        fus_write(w, "fus_multiply_tile<%s, %s, fus_tile<%d, %d, %d, %d, %d>, ",
                  fus_dtype_tag(fus_cuda_factor_dtype(contract)), arithmetic, tile->lines[0],
                  tile->lines[1], tile->step, tile->shares, tile->warps_down);
        for (const fus_cuda_feed *feed = tile->feeds; feed < tile->feeds + 2; feed++)
            fus_write(w, "fus_feed<%d, %s>, ", feed->lanes, truth(feed->along_terms));
        fus_line(w, "%s>(", truth(!finishes_down_columns(kernel)));
        fus_write(w, "    %s - first_row, ",
                  fus_cuda_number(e, "rows", fus_points(&kernel->space, roles->left)));
        fus_write(w, "%s - first_column, ",
                  fus_cuda_number(e, "columns", fus_points(&kernel->space, roles->right)));
    }
    const int64_t depth = fus_points(&kernel->space, roles->serial);
    fus_write(w, "%s, ", fus_cuda_number(e, "depth", depth));
    fus_line(w, "%s, left, right, finish);",
             fus_cuda_number(e, "run", fus_below(DEEP_TERMS, depth) ? DEEP_RUN : RUN));
}

void fus_cuda_emit_product(fus_cuda_emitter *e)
{
    fus_writer *w = &e->body;
    const fus_kernel *kernel = e->kernel;
    const fus_roles *roles = &kernel->roles;
    const fus_cuda_product tile = e->schedule->product;
    const fus_statement *contract = fus_cuda_contraction(kernel);

    if (tile.is_alone) {
        fus_line(w, "index block = (index)blockIdx.x * %d + threadIdx.x;", e->geometry.threads);
        fus_line(
            w, "if (block >= %s) return;",
            fus_cuda_number(e, "tiles", fus_points(&kernel->space, fus_parallel_axes(kernel))));
    } else {
        fus_line(w, "index block = blockIdx.x;");
    }
    fus_line(w, "const index first_column = %s;",
             first_line(e, "tiles in a row", roles->right, tile.lines[1]));
    fus_line(w, "const index first_row = %s;",
             first_line(e, "tiles in a column", roles->left, tile.lines[0]));
    place(e, e->geometry.across, "block");
    for (int side = 0; side < 2; side++)
        write_prologue(e, side, tile.is_alone ? contract->dtype : fus_cuda_factor_dtype(contract));
    write_epilogue(e, (uint32_t)(contract - kernel->body.items));
    write_call(e, contract);
}
