/* From a kernel's statements to passes of steps.
 *
 * A statement's level is the number of reductions that must finish, one after another, before it.
 * Each level has two stages. Its summary works on what does not change along the serial axes, such
 * as a row's mean. Its sweep then goes along them, and feeds the reductions of the next level.
 */
#include "base/integer.h"
#include "tile/factors.h"
#include "tile/lanewise.h"
#include "tile/prefetch.h"
#include "tile/refine.h"
#include "tile/stage.h"

typedef struct {
    fus_stager stager;
    int levels;
    fus_stage *sweeps;
    fus_stage factors[2];  /* A contraction's, in place of the first sweep. */
    uint32_t direct_store; /* That the contraction carries out itself, or 0. */
    bool is_conditional;   /* The contraction is done only in the tiles that need it. */
} arranger;

/* Gives each value its level, and returns how many levels there are. */
static int classify_values(fus_stager *stager)
{
    fus_axes serial = stager->tiling->kernel->roles.serial;
    int levels = 1;
    for (uint32_t s = 1; s < stager->body.count; s++) {
        const fus_statement *statement = &stager->body.items[s];
        fus_value_state *state = &stager->values[s];
        state->is_term = fus_strided_axes(&statement->access.at) & serial;
        for (int a = 0; a < FUS_ARGS; a++) {
            state->level = (int)fus_max(state->level, stager->values[statement->args[a]].level);
            state->is_term |= stager->values[statement->args[a]].is_term;
        }
        fus_action action = statement->action;
        if (action == FUS_REDUCE || action == FUS_CONTRACT || action == FUS_ARGSORT) {
            state->level++;
            state->is_term = false;
        }
        state->is_term |= action == FUS_SCAN || action == FUS_ARGSORT;
        levels = (int)fus_max(levels, state->level + 1);
    }
    return levels;
}

/* The axes of a contraction's register block. Lanes run along the columns. */
static fus_frame product_layout(const fus_tiling *tiling)
{
    const fus_roles *roles = &tiling->kernel->roles;
    const fus_axes lanes = fus_axis_set(tiling->schedule.vector_axis);
    if (fus_is_lanewise(tiling))
        return (fus_frame){fus_parallel_axes(tiling->kernel),
                           fus_axis_set(fus_last_axis(roles->left)), lanes};
    bool is_swapped = lanes & roles->left;
    return (fus_frame){fus_parallel_axes(tiling->kernel), is_swapped ? roles->right : roles->left,
                       is_swapped ? roles->left : roles->right};
}

static void open_stages(arranger *a)
{
    const fus_tiling *tiling = a->stager.tiling;
    const fus_kernel *kernel = tiling->kernel;
    fus_axes vector = fus_axis_set(tiling->schedule.vector_axis),
             parallel = fus_parallel_axes(kernel);
    fus_frame sweep = {.span = fus_all_axes(&kernel->space), .inner = vector};
    fus_frame summary = {.span = parallel, .inner = vector & parallel};
    if (kernel->form == FUS_REDUCES_ROWS || kernel->form == FUS_SORTS) {
        sweep.inner = kernel->roles.serial;
        summary.inner = parallel;
    } else if (kernel->form == FUS_CONTRACTS) {
        summary = product_layout(tiling);
    }
    a->stager.summaries = FUS_NEW(a->stager.arena, fus_stage, a->levels);
    a->sweeps = FUS_NEW(a->stager.arena, fus_stage, a->levels);
    for (int level = 0; level < a->levels; level++) {
        fus_open_stage(&a->stager, &a->stager.summaries[level], 2 * level, summary);
        fus_open_stage(&a->stager, &a->sweeps[level], 2 * level + 1, sweep);
    }
}

/* Where a routine finds the value, as rows of the stage's inner axes. */
static fus_slot rows_of(fus_stager *stager, fus_stage *stage, uint32_t value)
{
    return fus_is_contiguous_load(&stager->tiling->kernel->space, &stager->body.items[value],
                                  stage->layout.inner)
               ? fus_buffer_slot(&stager->body.items[value])
               : fus_stage_value(stager, stage, value);
}

static fus_slot give_home(fus_stager *stager, uint32_t value, fus_stage *stage)
{
    fus_value_state *state = &stager->values[value];
    state->maker = stage;
    state->home = fus_scratch_slot(stager->tiling, stager->body.items[value].dtype, stage->layout);
    return state->home;
}

static void add_row_reduction(arranger *a, uint32_t s)
{
    fus_stager *stager = &a->stager;
    const fus_statement *reduce = &stager->body.items[s];
    int level = stager->values[s].level;
    fus_stage *sweep = &a->sweeps[level - 1];
    fus_slot terms = rows_of(stager, sweep, reduce->args[0]);
    fus_slot result = give_home(stager, s, &stager->summaries[level]);
    fus_step *step = fus_add_routine(stager, &sweep->after, FUS_STEP_REDUCE_ROWS,
                                     sweep->layout.span, (fus_slot[]){terms, result, {0}});
    step->op = reduce->op;
    step->columns = sweep->layout.inner;
}

/* A column reduction or a scan. Its totals wait in scratch, one for each parallel point. */
static void add_accumulation(arranger *a, uint32_t s)
{
    fus_stager *stager = &a->stager;
    const fus_statement *statement = &stager->body.items[s];
    int level = stager->values[statement->args[0]].level;
    fus_stage *summary = &stager->summaries[level];
    fus_slot total = statement->action == FUS_REDUCE
                         ? give_home(stager, s, summary + 1)
                         : fus_scratch_slot(stager->tiling, statement->dtype, summary->layout);
    fus_slot start = total;
    start.access.limit = (int64_t)fus_identity_bits(statement->op, statement->dtype);
    fus_step *fill = fus_add_routine(stager, &summary->after, FUS_STEP_FILL, summary->layout.span,
                                     (fus_slot[]){start, {0}});
    fill->columns = summary->layout.inner;
    fus_stage_accumulation(stager, &a->sweeps[level], s, total);
}

static void add_sort(arranger *a, uint32_t s)
{
    fus_stager *stager = &a->stager;
    fus_stage *sweep = &a->sweeps[0];
    fus_axes row = sweep->layout.inner;
    fus_slot keys = rows_of(stager, sweep, stager->body.items[s].args[0]);
    fus_slot order = give_home(stager, s, sweep);
    fus_slot spare = fus_scratch_slot(stager->tiling, FUS_I64, (fus_frame){row, 0, row});
    fus_add_routine(stager, &sweep->after, FUS_STEP_SORT, sweep->layout.span,
                    (fus_slot[]){keys, order, spare, {0}})
        ->columns = row;
}

static void add_scatter(arranger *a, uint32_t s)
{
    fus_stager *stager = &a->stager;
    const fus_statement *scatter = &stager->body.items[s];
    fus_stage *sweep = &a->sweeps[0];
    fus_slot index = rows_of(stager, sweep, scatter->args[1]);
    fus_slot updates = rows_of(stager, sweep, scatter->args[0]);
    fus_step *step = fus_add_routine(stager, &sweep->after, FUS_STEP_SCATTER, sweep->layout.span,
                                     (fus_slot[]){index, updates, fus_buffer_slot(scatter), {0}});
    step->op = scatter->op;
    step->dtype = scatter->dtype;
    step->columns = sweep->layout.inner;
}

/* The store that takes a product just as it is, if it is the only one and the routine can write
 * there. Else 0. */
static uint32_t direct_store(const fus_stager *stager, uint32_t product, fus_frame layout)
{
    const fus_tiling *tiling = stager->tiling;
    const fus_shape *space = &tiling->kernel->space;
    const uint32_t last = stager->body.count - 1;
    const fus_statement *store = &stager->body.items[last];
    bool is_direct = last == product + 1 && store->args[0] == product &&
                     fus_stride_along(&store->access.at, layout.inner) == 1 &&
                     fus_walks_as_one(space, &store->access.at, layout.inner) &&
                     fus_walks_as_one(space, &store->access.at, layout.middle) &&
                     fus_has_whole_vectors(tiling, layout.inner);
    return is_direct ? last : 0;
}

/* Has the first summary find whether a condition in memory holds anywhere in the tile. */
static void add_test(arranger *a, const fus_statement *condition)
{
    fus_stager *stager = &a->stager;
    fus_drafts *drafts = &stager->summaries[0].after;
    const fus_slot found = fus_scratch_slot(stager->tiling, FUS_BOOL, (fus_frame){0});
    const fus_axes span = fus_strided_axes(&condition->access.at);
    fus_add_routine(stager, drafts, FUS_STEP_FILL, 0, (fus_slot[]){found, {0}});
    fus_add_routine(stager, drafts, FUS_STEP_ANY, span,
                    (fus_slot[]){fus_buffer_slot(condition), found, {0}})
        ->columns = fus_axis_set(fus_last_axis(span));
    a->is_conditional = true;
}

static void add_contraction(arranger *a, uint32_t s)
{
    fus_stager *stager = &a->stager;
    const fus_kernel *kernel = stager->tiling->kernel;
    const uint32_t *factors = stager->body.items[s].args;
    fus_frame product = product_layout(stager->tiling);
    fus_axes all = fus_all_axes(&kernel->space), depth = kernel->roles.serial;
    fus_axes rows = product.middle, columns = product.inner;
    bool is_swapped = columns != kernel->roles.right;

    fus_slot left = fus_row_factor(stager, &a->factors[0], factors[is_swapped], rows, columns);
    fus_slot right =
        fus_column_factor(stager, &a->factors[1], factors[!is_swapped], rows, columns, &left);
    a->direct_store = direct_store(stager, s, product);
    fus_slot sums = a->direct_store ? fus_buffer_slot(&stager->body.items[a->direct_store])
                                    : give_home(stager, s, &stager->summaries[1]);
    fus_step *step = fus_add_routine(stager, &a->sweeps[0].after, FUS_STEP_MULTIPLY, all,
                                     (fus_slot[]){left, right, sums, {0}});
    step->op = stager->body.items[s].op;
    step->rows = rows;
    step->columns = columns;
    step->depth = depth;
    if (fus_is_plain_load(&stager->body.items[factors[2]]))
        add_test(a, &stager->body.items[factors[2]]);
}

static void add_statement(arranger *a, uint32_t s)
{
    fus_stager *stager = &a->stager;
    const fus_kernel *kernel = stager->tiling->kernel;
    const fus_value_state *state = &stager->values[s];
    switch (stager->body.items[s].action) {
    case FUS_REDUCE:
        (kernel->form == FUS_REDUCES_ROWS ? add_row_reduction : add_accumulation)(a, s);
        break;
    case FUS_SCAN:
        add_accumulation(a, s);
        break;
    case FUS_ARGSORT:
        add_sort(a, s);
        break;
    case FUS_CONTRACT:
        if (fus_is_lanewise(stager->tiling))
            fus_add_lanewise_product(stager, a->factors, &a->sweeps[0].after, s,
                                     give_home(stager, s, &stager->summaries[1]),
                                     product_layout(stager->tiling));
        else
            add_contraction(a, s);
        break;
    case FUS_SCATTER:
        add_scatter(a, s);
        break;
    case FUS_STORE:
        if (s != a->direct_store)
            fus_stage_store(stager, &(state->is_term ? a->sweeps : stager->summaries)[state->level],
                            s);
        break;
    default:
        break; /* A stage takes it when it is asked for it. */
    }
}

static uint32_t largest_store(const fus_stager *stager)
{
    uint32_t largest = 0;
    int64_t most = 0;
    for (uint32_t s = 1; s < stager->body.count; s++) {
        const fus_statement *store = &stager->body.items[s];
        int64_t bytes = fus_access_bytes(&stager->tiling->kernel->space, store);
        if (store->action == FUS_STORE && bytes > most) {
            most = bytes;
            largest = s;
        }
    }
    return largest;
}

static void add_pass(fus_stager *stager, fus_pass pass)
{
    if (pass.steps.count > 0)
        FUS_PUSH(stager->arena, stager->tiling->passes, pass);
}

void fus_arrange_steps(fus_tiling *tiling, fus_arena *arena)
{
    arranger a = {
        .stager = {tiling, arena, .body = fus_refine_body(tiling->fusion, tiling->kernel, arena)}};
    fus_stager *stager = &a.stager;
    stager->values = FUS_NEW(arena, fus_value_state, stager->body.count);
    stager->streamed = tiling->schedule.streams ? largest_store(stager) : 0;
    a.levels = classify_values(stager);
    open_stages(&a);

    /* Level by level, so that the first stage to compute a value is also the first to run. */
    for (int level = 0; level < a.levels; level++) {
        for (uint32_t s = 1; s < stager->body.count; s++) {
            const uint32_t *args = stager->body.items[s].args;
            if (fus_max(stager->values[args[0]].level, stager->values[args[1]].level) == level)
                add_statement(&a, s);
        }
    }
    for (int level = 0; level < a.levels; level++) {
        fus_pass summary = {0},
                 sweep = {.is_serial = true, .is_conditional = level == 0 && a.is_conditional};
        fus_close_stage(stager, &stager->summaries[level], &summary);
        add_pass(stager, summary);
        for (int f = 0; level == 0 && f < FUS_COUNT(a.factors); f++)
            fus_close_stage(stager, &a.factors[f], &sweep);
        fus_close_stage(stager, &a.sweeps[level], &sweep);
        if (level == 0 && tiling->kernel->form == FUS_CONTRACTS && !fus_is_lanewise(tiling))
            fus_prefetch_result(tiling, &sweep.steps.items[sweep.steps.count - 1], arena);
        add_pass(stager, sweep);
    }
    if (tiling->schedule.prefetches)
        fus_add_prefetches(tiling, arena);
}
