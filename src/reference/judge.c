#include "reference/judge.h"

#include "reference/arithmetic.h"
#include "reference/bounds.h"
#include "reference/primitives.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

typedef struct {
    const fus_graph *graph;
    const fus_evidence *evidence;
    fus_check_report *report;
    fus_arena arena, scratch; /* The second is for one node at a time. */
    fus_array *arrays;        /* For each node, as the compiled code had it. */
    bool *is_copy;            /* For each node, whether its bits are those of inputs and consts. */
} judgement;

static bool only_moves_bits(const fus_node *node)
{
    switch (node->op) {
    case FUS_OP_SELECT:
    case FUS_OP_BITCAST:
    case FUS_OP_CONCAT:
    case FUS_OP_GATHER:
        return true;
    case FUS_OP_SCATTER:
        return node->combiner == FUS_OP_NONE;
    default:
        return fus_is_lazy(node);
    }
}

static const char *element_text(fus_arena *arena, fus_dtype dtype, uint64_t bits)
{
    if (fus_is(dtype, FUS_FLOAT))
        return fus_format(arena, "%.*g (0x%" PRIx64 ")", dtype == FUS_F64 ? 17 : 9,
                          fus_decode_float(dtype, bits), bits);
    if (fus_is(dtype, FUS_SIGNED))
        return fus_format(arena, "%" PRId64, (int64_t)fus_extend_integer(dtype, bits));
    return fus_format(arena, "%" PRIu64, bits);
}

static const char *position_text(fus_arena *arena, const fus_shape *shape, int64_t index)
{
    fus_shape point = {.rank = shape->rank};
    for (int a = shape->rank; a-- > 0; index /= shape->dims[a])
        point.dims[a] = index % shape->dims[a];
    return fus_shape_text(arena, &point);
}

/* Two versions of one tensor, and how they disagree. */
typedef struct {
    const fus_array *found, *expected;
    int64_t wrong_count, first_wrong;
} comparison;

static void record(judgement *judging, const comparison *compared, int64_t output,
                   const char *subject)
{
    fus_check_report *report = judging->report;
    if (report->difference_count++ >= FUS_DIFFERENCES_KEPT)
        return;
    const fus_node *node = compared->found->node;
    int64_t at = compared->first_wrong;
    fus_difference *difference = &report->differences[report->difference_count - 1];
    *difference = (fus_difference){node->origin, node->op, output, compared->wrong_count, ""};
    (void)snprintf(
        difference->text, sizeof difference->text, "%s at %s is %s, %s %s", subject,
        position_text(&judging->scratch, &node->shape, at),
        element_text(&judging->scratch, node->dtype, fus_get_element(compared->found, at)),
        output < 0 ? "expected" : "but unfused it is",
        element_text(&judging->scratch, node->dtype, fus_get_element(compared->expected, at)));
}

/* "f32 add of 1 and 2" */
static const char *describe_primitive(fus_arena *arena, const fus_node *node,
                                      const fus_array *const *operands, int64_t index)
{
    fus_writer text = {.arena = arena};
    fus_write(&text, "%s %s", fus_dtype_tag(node->dtype), fus_op_info(node->op)->name);
    if (node->combiner != FUS_OP_NONE)
        fus_write(&text, " by %s", fus_op_info(node->combiner)->name);
    for (int a = 0; a < fus_op_info(node->op)->arity; a++)
        fus_write(
            &text, " %s %s", a ? "and" : "of",
            element_text(arena, operands[a]->node->dtype, fus_get_element(operands[a], index)));
    return fus_text(&text);
}

static bool is_within(const fus_bound *bound, int64_t index, uint64_t found, uint64_t expected,
                      fus_check_report *report)
{
    const bool is_scalar = fus_is_scalar_op(bound->node->op);
    double *worst = is_scalar ? &report->worst_ulps : &report->worst_sum_error;
    const double error = fus_error_at(bound, index, found, expected);
    if (isfinite(error) && error > *worst)
        *worst = error;
    return !(error > (is_scalar ? FUS_ALLOWED_ULPS : 1));
}

/* Without a bound, the bits must agree. */
static void compare(judgement *judging, comparison *compared, bool nans_are_equal,
                    const fus_bound *bound)
{
    fus_dtype dtype = compared->found->node->dtype;
    int64_t count = fus_elements(&compared->found->node->shape);
    uint64_t a[FUS_BATCH], b[FUS_BATCH];
    FUS_EACH_BATCH (first, size, count) {
        fus_get_elements(compared->found, first, 1, size, a);
        fus_get_elements(compared->expected, first, 1, size, b);
        for (int64_t i = 0; i < size; i++) {
            const bool is_right =
                a[i] == b[i] ||
                (nans_are_equal && fus_encodes_nan(dtype, a[i]) && fus_encodes_nan(dtype, b[i])) ||
                (bound && is_within(bound, first + i, a[i], b[i], judging->report));
            if (!is_right && compared->wrong_count++ == 0)
                compared->first_wrong = first + i;
        }
    }
}

static void judge_primitive(judgement *judging, const fus_array *found,
                            const fus_array *const *operands)
{
    const fus_node *node = found->node;
    void *reference = fus_alloc(&judging->scratch, (size_t)fus_node_bytes(node), 1);
    fus_compute(node, operands, reference, &judging->scratch);
    comparison compared = {.found = found,
                           .expected = &(fus_array){.node = node, .data = reference}};
    const bool is_inexact = fus_is_inexact(node);
    const fus_bound bound =
        is_inexact ? fus_bound_for(node, operands, &judging->scratch) : (fus_bound){0};
    compare(judging, &compared, !only_moves_bits(node), is_inexact ? &bound : NULL);

    judging->report->primitive_count++;
    judging->report->element_count += fus_elements(&node->shape);
    if (compared.wrong_count > 0)
        record(judging, &compared, -1,
               describe_primitive(&judging->scratch, node, operands, compared.first_wrong));
}

static void judge_node(judgement *judging, uint32_t index)
{
    const fus_node *node = &judging->graph->nodes.items[index];
    const fus_array **operands = FUS_NEW(&judging->scratch, const fus_array *, node->arg_count);
    judging->is_copy[index] = only_moves_bits(node);
    for (uint32_t a = 0; a < node->arg_count; a++) {
        operands[a] = &judging->arrays[node->args[a].index];
        if (fus_is(operands[a]->node->dtype, FUS_FLOAT))
            judging->is_copy[index] &= judging->is_copy[node->args[a].index];
    }
    fus_array *array = &judging->arrays[index];
    if (!fus_is_lazy(node)) {
        *array = (fus_array){.node = node, .data = judging->evidence->values[index]};
        judge_primitive(judging, array, operands);
        return;
    }
    *array = fus_lazy_array(node, operands, judging->evidence->inputs);
    if (array->depth > FUS_MOST_NESTED_VIEWS) {
        void *dense = fus_alloc(&judging->arena, (size_t)fus_node_bytes(node), 1);
        fus_write_dense(array, dense);
        *array = (fus_array){.node = node, .data = dense};
    }
}

static void judge_output(judgement *judging, uint32_t output)
{
    uint32_t index = judging->graph->outputs.items[output].index;
    const fus_array *unfused = &judging->arrays[index];
    const fus_array fused = {.node = unfused->node, .data = judging->evidence->outputs[output]};
    comparison compared = {.found = &fused, .expected = unfused};
    compare(judging, &compared, !judging->is_copy[index], NULL);
    judging->report->output_count++;
    if (compared.wrong_count > 0)
        record(judging, &compared, output,
               fus_format(&judging->scratch, "output %" PRIu32, output));
}

/* The fused kernels must fail if, and only if, a requirement is broken. */
static void judge_outcome(judgement *judging)
{
    const fus_graph *graph = judging->graph;
    const fus_node *broken = NULL;
    for (uint32_t i = 0; !broken && i < graph->requirements.count; i++) {
        const fus_array *failed = &judging->arrays[graph->requirements.items[i].failed.index];
        broken = fus_get_element(failed, 0) ? failed->node : NULL;
    }
    fus_difference wrong = {.output = -1, .text = "the run failed, though every requirement holds"};
    if (broken)
        wrong = (fus_difference){broken->origin, broken->op, -1, 1,
                                 "the run succeeded, though a requirement is broken"};
    bool has_failed = !judging->evidence->outputs;
    if (has_failed != (broken != NULL) &&
        judging->report->difference_count++ < FUS_DIFFERENCES_KEPT)
        judging->report->differences[judging->report->difference_count - 1] = wrong;
}

static fus_status judge(void *job, fus_error *error)
{
    (void)error;
    judgement *judging = job;
    const fus_graph *graph = judging->graph;
    const bool *is_live = fus_live_nodes(graph, &judging->arena);
    judging->arrays = FUS_NEW(&judging->arena, fus_array, graph->nodes.count);
    judging->is_copy = FUS_NEW(&judging->arena, bool, graph->nodes.count);
    for (uint32_t i = 0; i < graph->nodes.count; i++) {
        if (is_live[i])
            judge_node(judging, i);
        fus_arena_release(&judging->scratch);
    }
    judge_outcome(judging);
    for (uint32_t i = 0; judging->evidence->outputs && i < graph->outputs.count; i++)
        judge_output(judging, i);
    return FUS_OK;
}

fus_status fus_judge(const fus_graph *graph, const fus_evidence *evidence, fus_check_report *report,
                     fus_error *error)
{
    judgement judging = {.graph = graph, .evidence = evidence, .report = report};
    fus_status status = fus_guarded(judge, &judging, error);
    fus_arena_release(&judging.scratch);
    fus_arena_release(&judging.arena);
    return status;
}
