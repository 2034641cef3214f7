/* Scans, scatters and sorts, as kernels that the vector cores can take.
 *
 * A scan carries its total along the serial axes. A scatter becomes a scan too: each place of the
 * result goes through the updates in order, and takes those that name it. So no two cores write one
 * place, and repeated indices need no care. A sort counts, for each key, those that precede it.
 */
#include "target/ascend/parts.h"

typedef struct {
    ascend_module *module;
    fus_kernel kernel;
} writing;

static uint32_t append(writing *w, fus_statement statement)
{
    return fus_append(w->module->arena, &w->kernel.body, statement);
}

static uint32_t compute(writing *w, fus_op op, uint32_t a, uint32_t b, uint32_t c)
{
    const fus_dtype dtype =
        fus_has_trait(op, FUS_COMPARES) ? FUS_BOOL : w->kernel.body.items[b ? b : a].dtype;
    return append(w, (fus_statement){FUS_COMPUTE, op, dtype, .args = {a, b, c}});
}

static uint32_t position_along(writing *w, int axis)
{
    fus_statement position = {FUS_POSITION, .dtype = FUS_I64};
    if (axis != FUS_NO_AXIS)
        position.access.at.strides[axis] = 1;
    return append(w, position);
}

/* Scans and scatters. See ascend_next_of for how a value is carried. */

static uint32_t carry(writing *w, uint32_t initial)
{
    const fus_statement carried = {FUS_SCAN, .dtype = w->kernel.body.items[initial].dtype,
                                   .args = {initial}};
    return w->kernel.roles.serial ? append(w, carried) : initial;
}

/* Returns what stands for the value after the last point. */
static uint32_t pass_on(writing *w, uint32_t carried, uint32_t next)
{
    if (!w->kernel.roles.serial)
        return next;
    w->kernel.body.items[carried].access.buffer = next;
    return carried;
}

static uint32_t write_scan(writing *w, const fus_statement *scan)
{
    const uint64_t identity = fus_identity_bits(scan->op, scan->dtype);
    const uint32_t total =
        carry(w, ascend_append_constant(w->module, &w->kernel, scan->dtype, identity));
    const uint32_t next = compute(w, scan->op, total, scan->args[0], 0);
    pass_on(w, total, next);
    return next;
}

static uint32_t write_scatter(writing *w, const fus_statement *scatter)
{
    fus_access place = {scatter->access.buffer, scatter->access.at, 0, 0};
    const int axis = scatter->access.limit == 1 ? FUS_NO_AXIS : w->kernel.space.rank++;
    if (axis != FUS_NO_AXIS) {
        w->kernel.space.dims[axis] = scatter->access.limit;
        place.at.strides[axis] = scatter->access.stride;
    }
    const uint32_t held = carry(w, ascend_append_load(w->module, &w->kernel, &place));
    const uint32_t update = scatter->args[0];
    const uint32_t is_named = compute(w, FUS_OP_EQ, scatter->args[1], position_along(w, axis), 0);
    const uint32_t updated = scatter->op ? compute(w, scatter->op, held, update, 0) : update;
    const uint32_t next = compute(w, FUS_OP_SELECT, is_named, updated, held);
    ascend_append_store(w->module, &w->kernel, &place, pass_on(w, held, next));
    return next;
}

static fus_status add_carrying(ascend_module *module, const fus_kernel *kernel, fus_error *error)
{
    if (kernel->form == FUS_SCATTERS && kernel->space.rank == FUS_MAX_RANK)
        return ascend_refuse(module, kernel, FUS_OP_SCATTER,
                             "a scatter of so many axes is not supported");
    writing w = {module, {kernel->space, kernel->roles, .form = FUS_SCANS}};
    uint32_t *places = FUS_NEW(module->arena, uint32_t, kernel->body.count);
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        fus_statement statement = kernel->body.items[s];
        for (int a = 0; a < FUS_ARGS; a++)
            statement.args[a] = places[statement.args[a]];
        places[s] = statement.action == FUS_SCAN      ? write_scan(&w, &statement)
                    : statement.action == FUS_SCATTER ? write_scatter(&w, &statement)
                                                      : append(&w, statement);
    }
    return ascend_add_vector_kernel(module, &w.kernel, kernel, "vector", error);
}

/* Sorts. Their kernels pair each element of a list with every other. */

enum { LIST, OWN, OTHER };

static writing begin_pairs(ascend_module *module, const fus_kernel *sort)
{
    const int64_t length = fus_points(&sort->space, sort->roles.serial);
    const fus_shape space = {3,
                             {fus_points(&sort->space, fus_parallel_axes(sort)), length, length}};
    return (writing){module, {space, {.serial = fus_bit(OTHER)}, .form = FUS_REDUCES_ROWS}};
}

static fus_access element_of(const writing *w, uint32_t buffer, int axis)
{
    fus_access access = {buffer, .at.strides[LIST] = w->kernel.space.dims[OWN]};
    access.at.strides[axis] = 1;
    return access;
}

static uint32_t load_element(writing *w, uint32_t buffer, int axis)
{
    const fus_access access = element_of(w, buffer, axis);
    return ascend_append_load(w->module, &w->kernel, &access);
}

/* Sums the i32 `term` of the others for which a condition holds. */
static fus_status sum_pairs(writing *w, uint32_t condition, uint32_t term, uint32_t buffer,
                            const fus_kernel *sort, fus_error *error)
{
    const uint32_t zero = ascend_append_constant(w->module, &w->kernel, FUS_I32, 0);
    const uint32_t terms = compute(w, FUS_OP_SELECT, condition, term, zero);
    const uint32_t sum =
        append(w, (fus_statement){FUS_REDUCE, FUS_OP_ADD, FUS_I32, .args = {terms}});
    const fus_access own = element_of(w, buffer, OWN);
    ascend_append_store(w->module, &w->kernel, &own, sum);
    fus_merge_axes(&w->kernel, FUS_FLATTEN_MODE_TIDY);
    return ascend_add_vector_kernel(w->module, &w->kernel, sort, "sort", error);
}

static uint32_t as_word(writing *w, uint32_t position)
{
    return append(w, (fus_statement){FUS_COMPUTE, FUS_OP_CAST, FUS_I32, .args = {position}});
}

/* NaN is largest. */
static uint32_t is_smaller(writing *w, uint32_t a, uint32_t b)
{
    const uint32_t is_less = compute(w, FUS_OP_LT, a, b, 0);
    if (!fus_is(w->kernel.body.items[a].dtype, FUS_FLOAT))
        return is_less;
    return compute(w, FUS_OP_SELECT, compute(w, FUS_OP_EQ, b, b, 0), is_less,
                   compute(w, FUS_OP_EQ, a, a, 0));
}

static fus_status add_ranks(writing w, uint32_t keys, uint32_t ranks, const fus_kernel *sort,
                            fus_error *error)
{
    const uint32_t own = load_element(&w, keys, OWN), other = load_element(&w, keys, OTHER);
    const uint32_t own_place = position_along(&w, OWN);
    const uint32_t wins_ties = compute(&w, FUS_OP_LT, position_along(&w, OTHER), own_place, 0);
    const uint32_t is_no_larger = compute(&w, FUS_OP_NOT, is_smaller(&w, own, other), 0, 0);
    const uint32_t precedes =
        compute(&w, FUS_OP_SELECT, wins_ties, is_no_larger, is_smaller(&w, other, own));
    return sum_pairs(&w, precedes, ascend_append_constant(w.module, &w.kernel, FUS_I32, 1), ranks,
                     sort, error);
}

static fus_status add_order(writing w, uint32_t ranks, uint32_t order, const fus_kernel *sort,
                            fus_error *error)
{
    const uint32_t wanted = as_word(&w, position_along(&w, OWN));
    const uint32_t has_it = compute(&w, FUS_OP_EQ, load_element(&w, ranks, OTHER), wanted, 0);
    return sum_pairs(&w, has_it, as_word(&w, position_along(&w, OTHER)), order, sort, error);
}

static fus_status add_sort(ascend_module *module, const fus_kernel *kernel, fus_error *error)
{
    uint32_t sort = 1;
    while (kernel->body.items[sort].action != FUS_ARGSORT)
        sort++;
    const uint32_t key = kernel->body.items[sort].args[0];
    const fus_dtype dtypes[] = {fus_carrier(kernel->body.items[key].dtype), FUS_I32, FUS_I64};
    enum { KEYS, RANKS, ORDER, LISTS };
    fus_access lists[LISTS];
    for (int l = 0; l < LISTS; l++)
        lists[l] = ascend_dense_access(module, &kernel->space, dtypes[l], 0,
                                       fus_parallel_axes(kernel), kernel->roles.serial);

    const fus_axes all = fus_all_axes(&kernel->space);
    fus_kernel part = ascend_copy_without_stores(module->arena, kernel);
    ascend_append_store(module, &part, &lists[KEYS], key);
    FUS_TRY(ascend_add_part(module, &part, all, kernel, "sort", error));
    const writing pairs = begin_pairs(module, kernel);
    FUS_TRY(add_ranks(pairs, lists[KEYS].buffer, lists[RANKS].buffer, kernel, error));
    FUS_TRY(add_order(pairs, lists[RANKS].buffer, lists[ORDER].buffer, kernel, error));
    part = ascend_copy_kernel(module->arena, kernel);
    part.body.items[sort] = (fus_statement){FUS_LOAD, .dtype = FUS_I64, .access = lists[ORDER]};
    return ascend_add_part(module, &part, all, kernel, "tail", error);
}

fus_status ascend_add_ordered(ascend_module *module, const fus_kernel *kernel, fus_error *error)
{
    return (kernel->form == FUS_SORTS ? add_sort : add_carrying)(module, kernel, error);
}
