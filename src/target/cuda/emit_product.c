/* A contraction: its prologues and epilogue, as the functions that kernels/product.cuh takes. */
#include "base/integer.h"
#include "target/cuda/emit.h"

#include <inttypes.h>

/* Longer runs in a deep sum keep both levels of it short. */
enum { RUN = 64, DEEP = 4096, DEEP_RUN = 256 };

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

static void write_prologue(fus_cuda_emitter *e, const char *name, uint32_t factor, fus_axes axes,
                           const char *position)
{
    bool *is_wanted = FUS_NEW(e->scratch, bool, e->kernel->body.count);
    is_wanted[factor] = true;
    fus_open(&e->body, "const auto %s = [&](index line, index term)", name);
    place(e, axes, position);
    place(e, e->kernel->roles.serial, "term");
    fus_cuda_write_statements(e, is_wanted);
    fus_line(&e->body, "return %s;", fus_cuda_value_at(e, factor));
    close_function(e);
}

static void write_epilogue(fus_cuda_emitter *e, uint32_t contract)
{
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

/* "false" if some access that moves on `others` steps by one along the last of `lines`. */
static const char *avoids_lines(const fus_kernel *kernel, fus_axes lines, fus_axes others)
{
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        const fus_statement *statement = &kernel->body.items[s];
        if (fus_touches_memory(statement) && fus_strided_axes(&statement->access.at) & others &&
            fus_stride_on(statement, fus_last_axis(lines)) == 1)
            return "false";
    }
    return "true";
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
    if (e->schedule->rows == 1) {
        fus_write(w, "fus_multiply_alone<%s>(", arithmetic);
    } else {
        fus_line(w, "fus_multiply_tile<%s, %d, %d, %s, %s, %s>(", arithmetic, e->schedule->rows,
                 e->schedule->columns, avoids_lines(kernel, roles->left, roles->serial),
                 avoids_lines(kernel, roles->right, roles->serial),
                 avoids_lines(kernel, roles->left, roles->right));
        fus_write(w, "    %s - first_row, ",
                  fus_cuda_number(e, "rows", fus_points(&kernel->space, roles->left)));
        fus_write(w, "%s - first_column, ",
                  fus_cuda_number(e, "columns", fus_points(&kernel->space, roles->right)));
    }
    const int64_t depth = fus_points(&kernel->space, roles->serial);
    fus_write(w, "%s, ", fus_cuda_number(e, "depth", depth));
    fus_line(w, "%s, left, right, finish);",
             fus_cuda_number(e, "run", fus_below(DEEP, depth) ? DEEP_RUN : RUN));
}

void fus_cuda_emit_product(fus_cuda_emitter *e)
{
    fus_writer *w = &e->body;
    const fus_kernel *kernel = e->kernel;
    const fus_roles *roles = &kernel->roles;
    const int rows = e->schedule->rows, columns = e->schedule->columns;
    uint32_t s = 1;
    while (fus_cuda_statement(e, s)->action != FUS_CONTRACT)
        s++;
    const fus_statement *contract = fus_cuda_statement(e, s);

    if (rows == 1) {
        fus_line(w, "index block = (index)blockIdx.x * %d + threadIdx.x;", e->geometry.threads);
        fus_line(
            w, "if (block >= %s) return;",
            fus_cuda_number(e, "tiles", fus_points(&kernel->space, fus_parallel_axes(kernel))));
    } else {
        fus_line(w, "index block = blockIdx.x;");
    }
    fus_line(w, "const index first_column = %s;",
             first_line(e, "tiles in a row", roles->right, columns));
    fus_line(w, "const index first_row = %s;",
             first_line(e, "tiles in a column", roles->left, rows));
    place(e, e->geometry.across, "block");
    write_prologue(e, "left", contract->args[0], roles->left, "first_row + line");
    write_prologue(e, "right", contract->args[1], roles->right, "first_column + line");
    write_epilogue(e, s);
    write_call(e, contract);
}
