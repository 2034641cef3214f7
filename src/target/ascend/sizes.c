#include "target/ascend/sizes.h"

#include "base/integer.h"
#include "reference/reference.h"
#include "target/ascend/print.h"
#include "target/ascend/verify.h"

#include <inttypes.h>
#include <string.h>

enum { LARGEST_SIZE = 1 << 20, SMALLEST_AXIS = 2 /* A kernel drops a shorter one. */ };

typedef struct {
    int64_t of[ASCEND_MOST_SIZES];
} point;

typedef struct {
    fus_hash code; /* Of all that may not change with the sizes. */
    ascend_figures figures;
    bool is_empty;
} outcome;

typedef struct {
    const fus_plan *plan;
    const fus_tensor *inputs;
    const ascend_module *module;
    fus_arena *arena;
    outcome given;
    ascend_sizing sizing;

    /* Of the probe at hand: */
    bool needs_kernels;
    outcome found;
} search;

/* Probes */

static outcome describe_outputs(const search *s, const fus_graph *graph)
{
    outcome found = {.is_empty = true};
    for (uint32_t o = 0; o < graph->outputs.count; o++) {
        const fus_shape shape = fus_value_shape(s->plan->outputs[o].dtype,
                                                &fus_at(graph, graph->outputs.items[o])->shape);
        found.is_empty &= fus_elements(&shape) == 0;
        for (int a = 0; a < shape.rank; a++)
            FUS_PUSH(s->arena, found.figures, shape.dims[a]);
    }
    return found;
}

static void describe_kernels(const search *s, const ascend_module *module, outcome *found)
{
    fus_writer code = {.arena = module->arena};
    for (uint32_t b = 0; b < module->buffers.count; b++) {
        const ascend_buffer *buffer = &module->buffers.items[b];
        FUS_PUSH(s->arena, found->figures, buffer->elements);
        fus_write(&code, "%d %" PRIu32 ", ", buffer->storage, buffer->index);
        if (buffer->data)
            found->code =
                fus_hash_extend(found->code, buffer->data, (size_t)ascend_buffer_bytes(buffer));
    }
    for (uint32_t l = 0; l < module->launches.count; l++) {
        const ascend_program *program = &module->launches.items[l].program;
        const ascend_signature signature = ascend_signature_of(program, module->arena);
        ascend_print_kernel(program, l, &code);
        for (uint32_t f = 0; f < signature.count; f++) {
            const ascend_formal *formal = &signature.items[f];
            if (formal->kind == ASCEND_DATUM)
                FUS_PUSH(s->arena, found->figures, formal->value);
            if (formal->kind == ASCEND_POINTER)
                fus_write(&code, "%" PRIu32 ", ", program->arguments.items[formal->index].buffer);
        }
    }
    found->code = fus_hash_extend(found->code, fus_text(&code), code.length);
}

/* One probe, whose memory goes when it ends. */
typedef struct {
    search *search;
    const fus_tensor *inputs;
    fus_arena arena;
    fus_leases leases;
} attempt;

static fus_status describe_graph(void *job, fus_error *error)
{
    attempt *a = job;
    search *s = a->search;
    fus_graph *graph = FUS_NEW(&a->arena, fus_graph, 1);
    fus_graph_init(graph, &a->arena, &a->leases, FUS_NEW(&a->arena, fus_error, 1));
    ascend_set_up(graph, s->plan->options);
    FUS_TRY(fus_lower(s->plan->program, a->inputs, graph));
    FUS_TRY(fus_fold_constants(graph, error));
    s->found = describe_outputs(s, graph);
    if (!s->needs_kernels)
        return FUS_OK;
    ascend_module module;
    FUS_TRY(ascend_compile(graph, s->module->settings, s->module, graph->arena, &module, error));
    describe_kernels(s, &module, &s->found);
    return FUS_OK;
}

/* NULL if one would be too large. */
static const fus_tensor *inputs_at(const search *s, point at)
{
    const uint32_t count = s->plan->program->inputs.count;
    fus_tensor *inputs = fus_copy(s->arena, s->inputs, count, sizeof *inputs);
    for (uint32_t i = 0; i < count; i++) {
        for (int z = 0; z < s->sizing.count; z++)
            FUS_EACH_BIT (a, s->sizing.sizes[z].axes[i])
                inputs[i].shape[a] = at.of[z];
        fus_shape shape = {.rank = inputs[i].rank};
        memcpy(shape.dims, inputs[i].shape, sizeof shape.dims);
        if (!fus_shape_is_valid(&shape))
            return NULL;
    }
    return inputs;
}

/* Whether the model takes these sizes and, if they are needed, has the same kernels for them. */
static bool probe(search *s, point at, bool needs_kernels)
{
    attempt a = {s, inputs_at(s, at),
                 .leases = {.store = s->plan->leases.store, .arena = &a.arena}};
    s->needs_kernels = needs_kernels;
    const bool is_taken = a.inputs && fus_guarded(describe_graph, &a, &(fus_error){0}) == FUS_OK;
    fus_return_leases(&a.leases);
    fus_arena_release(&a.arena);
    if (!is_taken)
        return false;
    return needs_kernels ? fus_hash_equal(s->found.code, s->given.code) &&
                               s->found.figures.count == s->given.figures.count
                         : s->found.figures.count == s->sizing.first_buffer;
}

/* Polynomials */

static int power_in(int term, int size)
{
    while (size-- > 0)
        term /= ASCEND_POWERS;
    return term % ASCEND_POWERS;
}

/* In wrapping arithmetic, so that a figure that does not hold is merely wrong. */
static int64_t evaluate(const ascend_sizing *sizing, uint32_t figure, point at)
{
    uint64_t sum = 0;
    for (int term = 0; term < sizing->term_count; term++) {
        uint64_t product =
            (uint64_t)sizing->coefficients[figure * (size_t)sizing->term_count + term];
        for (int z = 0; z < sizing->count; z++)
            for (int power = power_in(term, z); power > 0; power--)
                product *= (uint64_t)at.of[z];
        sum += product;
    }
    return (int64_t)sum;
}

static bool agrees(const search *s, point at)
{
    for (uint32_t f = 0; f < s->found.figures.count; f++)
        if (s->found.figures.items[f] != evaluate(&s->sizing, f, at))
            return false;
    return true;
}

static bool holds_at(search *s, point at)
{
    return probe(s, at, true) && agrees(s, at);
}

/* Turns the values at x, x + 1 and x + 2, which are `step` apart, into coefficients. */
static void interpolate(int64_t *values, int64_t step, int64_t x)
{
    const uint64_t first = (uint64_t)(values[step] - values[0]), at = (uint64_t)x;
    const uint64_t half_second = (uint64_t)((values[2 * step] - values[step] - (int64_t)first) / 2);
    values[0] = (int64_t)((uint64_t)values[0] - first * at + half_second * at * (at + 1));
    values[step] = (int64_t)(first - half_second * (2 * at + 1));
    values[2 * step] = (int64_t)half_second;
}

static point corner(const search *s, int which)
{
    point at = {0};
    for (int z = 0; z < s->sizing.count; z++) {
        const ascend_size *size = &s->sizing.sizes[z];
        at.of[z] = which < 0 ? size->low : which > 0 ? size->high : size->given;
    }
    return at;
}

/* Fits the grid of three values of each size, from its low end. */
static bool fit(search *s)
{
    ascend_sizing *sizing = &s->sizing;
    const uint32_t figures = s->given.figures.count;
    sizing->term_count = 1;
    for (int z = 0; z < sizing->count; z++)
        sizing->term_count *= ASCEND_POWERS;
    const int terms = sizing->term_count;
    sizing->coefficients = FUS_NEW(s->arena, int64_t, (size_t)figures * (size_t)terms);
    for (int term = 0; term < terms; term++) {
        point at = corner(s, -1);
        for (int z = 0; z < sizing->count; z++)
            at.of[z] += power_in(term, z);
        if (sizing->count && !probe(s, at, true))
            return false;
        for (uint32_t f = 0; f < figures; f++)
            sizing->coefficients[f * (size_t)terms + term] =
                (sizing->count ? s->found : s->given).figures.items[f];
    }
    for (int z = 0, step = 1; z < sizing->count; z++, step *= ASCEND_POWERS)
        for (size_t i = 0; i < (size_t)figures * (size_t)terms; i++)
            if (power_in((int)(i % (size_t)terms), z) == 0)
                interpolate(&sizing->coefficients[i], step, sizing->sizes[z].low);
    return true;
}

const char *ascend_figure_text(const ascend_sizing *sizing, uint32_t figure, fus_arena *arena)
{
    fus_writer text = {.arena = arena};
    for (int term = sizing->term_count; term-- > 0;) {
        const int64_t factor = sizing->coefficients[figure * (size_t)sizing->term_count + term];
        const char *joint = text.length ? " + " : "";
        if (factor == 0 && (term > 0 || text.length))
            continue;
        if (factor != 1 || term == 0) {
            fus_write(&text, "%s%" PRId64, joint, factor);
            joint = " * ";
        }
        for (int z = 0; z < sizing->count; z++)
            for (int power = power_in(term, z); power > 0; power--, joint = " * ")
                fus_write(&text, "%ssizes[%d]", joint, z);
    }
    return fus_text(&text);
}

/* Ranges */

/* The kernels for a size of 1 would be others, so the exported ones are checked with it instead. */
static bool pass_checker_at(const search *s, point at)
{
    uint32_t figure = s->sizing.first_datum;
    for (uint32_t l = 0; l < s->module->launches.count; l++) {
        ascend_program program = s->module->launches.items[l].program;
        ascend_expression *expressions = program.expressions.items = fus_copy(
            s->arena, program.expressions.items, program.expressions.count, sizeof *expressions);
        ascend_argument *arguments = program.arguments.items =
            fus_copy(s->arena, program.arguments.items, program.arguments.count, sizeof *arguments);
        for (uint32_t e = 0; e < program.expressions.count; e++)
            if (expressions[e].is_parameter)
                expressions[e].value = evaluate(&s->sizing, figure++, at);
        for (uint32_t a = 0; a < program.arguments.count; a++)
            if (arguments[a].buffer != FUS_ABSENT)
                arguments[a].elements =
                    evaluate(&s->sizing, s->sizing.first_buffer + arguments[a].buffer, at);
        fus_error ignored;
        if (ascend_verify(&program, s->module->settings->chip, 1, s->arena, &ignored) != FUS_OK)
            return false;
    }
    return true;
}

static void widen_range(search *s, int z)
{
    ascend_size *size = &s->sizing.sizes[z];
    point at = corner(s, 0);
    for (at.of[z] = SMALLEST_AXIS; at.of[z] < size->low && !holds_at(s, at);)
        at.of[z] *= 2;
    size->low = fus_min(size->low, at.of[z]);

    /* The largest size is most often served, and otherwise a tile's capacity is the limit. */
    int64_t beyond = fus_max(LARGEST_SIZE, size->high) + 1;
    for (at.of[z] = beyond - 1; at.of[z] > size->high; at.of[z] = (size->high + beyond) / 2)
        *(holds_at(s, at) ? &size->high : &beyond) = at.of[z];
}

/* Sizes that each hold alone may not hold together. */
static void narrow_ranges(search *s)
{
    for (int end = -1; end <= 1; end += 2) {
        for (bool has_moved = true; has_moved && !holds_at(s, corner(s, end));) {
            has_moved = false;
            for (int z = 0; z < s->sizing.count; z++) {
                ascend_size *size = &s->sizing.sizes[z];
                int64_t *limit = end < 0 ? &size->low : &size->high;
                has_moved |= *limit != size->given;
                *limit = size->given + (*limit - size->given) / 2;
            }
        }
    }
}

/* A slice of two elements shrinks with a size of 1, and no output need show it. So each operator's
 * result must have the shape that those for 2, 3 and 4 point to. */
static bool shapes_extend_to_one(const search *s, int z)
{
    static const uint64_t third_difference[] = {1, -3, 3, -1};
    fus_program all = *s->plan->program;
    memset(&all.output_values, 0, sizeof all.output_values);
    for (uint32_t n = 0; n < all.nodes.count; n++)
        if (!all.nodes.items[n].guard.index && all.nodes.items[n].outputs.items[0].index)
            FUS_PUSH(s->arena, all.output_values, all.nodes.items[n].outputs.items[0]);
    all.outputs.count = all.output_values.count;

    const size_t count = (size_t)all.outputs.count * FUS_MAX_RANK;
    uint64_t *sums = FUS_NEW(s->arena, uint64_t, count), any = 0;
    point at = corner(s, 0);
    for (at.of[z] = 1; at.of[z] <= FUS_COUNT(third_difference); at.of[z]++) {
        const fus_tensor *inputs = inputs_at(s, at);
        fus_error refusal = {0};
        fus_graph graph;
        fus_graph_init(&graph, s->arena, s->module->graph->leases, &refusal);
        if (!inputs || fus_lower(&all, inputs, &graph) != FUS_OK)
            return false;
        for (size_t o = 0; o < graph.outputs.count; o++) {
            const fus_shape *shape = &fus_at(&graph, graph.outputs.items[o])->shape;
            for (int a = 0; a < shape->rank; a++)
                sums[o * FUS_MAX_RANK + a] += third_difference[at.of[z] - 1] * shape->dims[a];
        }
    }
    for (size_t i = 0; i < count; i++)
        any |= sums[i];
    return !any;
}

static void admit_one_and_none(search *s, int z)
{
    ascend_size *size = &s->sizing.sizes[z];
    point at = corner(s, 0);
    at.of[z] = 1;
    if (size->low == SMALLEST_AXIS && probe(s, at, false) && agrees(s, at) && !s->found.is_empty &&
        shapes_extend_to_one(s, z) && pass_checker_at(s, at))
        size->low = 1;
    at.of[z] = 0;
    if (size->low == 1 && probe(s, at, false) && agrees(s, at) && s->found.is_empty)
        size->low = 0;
}

/* Sizes */

/* Takes from `left` the dimensions with this one's name. Those without a name go by extent. */
static ascend_size take_size(const search *s, fus_axes *left, uint32_t input, int axis)
{
    const fus_program *program = s->plan->program;
    ascend_size size = {program->inputs.items[input].dim_names[axis], s->inputs[input].shape[axis],
                        .axes = FUS_NEW(s->arena, fus_axes, program->inputs.count)};
    for (uint32_t i = 0; i < program->inputs.count; i++) {
        FUS_EACH_BIT (a, left[i]) {
            const char *name = program->inputs.items[i].dim_names[a];
            bool is_same = name && size.name ? strcmp(name, size.name) == 0 : name == size.name;
            if (is_same && s->inputs[i].shape[a] == size.given)
                size.axes[i] |= fus_bit(a);
        }
        left[i] &= ~size.axes[i];
    }
    return size;
}

/* Adds the size if the kernels stay the same just above it, or else just below. */
static void try_to_open(search *s, ascend_size size)
{
    const int64_t lows[] = {size.given, size.given - (ASCEND_POWERS - 1)};
    const ascend_sizing before = s->sizing;
    for (int i = 0; i < FUS_COUNT(lows) && lows[i] >= SMALLEST_AXIS; i++) {
        size.low = lows[i];
        size.high = size.low + ASCEND_POWERS - 1;
        s->sizing.sizes[s->sizing.count++] = size;
        if (fit(s) && holds_at(s, corner(s, 1)))
            return;
        s->sizing = before;
    }
}

ascend_sizing ascend_find_sizing(const fus_plan *plan, const fus_tensor *inputs, fus_arena *arena)
{
    const fus_program *program = plan->program;
    const ascend_module *module = plan->executable;
    search s = {plan, inputs, module, .arena = arena};
    s.given = describe_outputs(&s, module->graph);
    s.sizing.first_buffer = s.given.figures.count;
    s.sizing.first_datum = s.sizing.first_buffer + module->buffers.count;
    describe_kernels(&s, module, &s.given);
    fit(&s);

    /* A probe has no data of its own size, so an input whose values shape the graph stays fixed. */
    fus_axes *left = FUS_NEW(s.arena, fus_axes, program->inputs.count);
    for (uint32_t i = 0; i < program->inputs.count && !s.given.is_empty; i++)
        for (int a = 0; a < program->inputs.items[i].rank; a++)
            if (program->inputs.items[i].shape[a] == FUS_UNKNOWN &&
                inputs[i].dtype != FUS_NO_DTYPE && !fus_is_pinned(module->graph, i))
                left[i] |= fus_bit(a);
    for (uint32_t i = 0; i < program->inputs.count; i++)
        while (left[i] && s.sizing.count < ASCEND_MOST_SIZES)
            try_to_open(&s, take_size(&s, left, i, fus_next_bit(left[i], 0)));

    for (int z = 0; z < s.sizing.count; z++)
        widen_range(&s, z);
    if (s.sizing.count > 1)
        narrow_ranges(&s);
    for (int z = 0; z < s.sizing.count; z++)
        admit_one_and_none(&s, z);
    return s.sizing;
}
