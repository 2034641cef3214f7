/* Running a whole graph, and looking at one value while a graph is built. */
#include "ir/build.h"
#include "reference/evaluation.h"
#include "reference/reference.h"

#include <inttypes.h>

typedef struct {
    fus_evaluation evaluation;
    void *const *outputs;
} interpretation;

static fus_status check_requirement(fus_evaluation *evaluation, const fus_requirement *requirement,
                                    fus_error *error)
{
    bool failed = false;
    int64_t culprit = 0;
    FUS_TRY(fus_write_value(evaluation, requirement->failed, &failed, error));
    FUS_TRY(fus_write_value(evaluation, requirement->culprit, &culprit, error));
    return failed ? fus_fail_requirement(requirement, culprit, error) : FUS_OK;
}

static fus_status interpret(void *job, fus_error *error)
{
    interpretation *run = job;
    fus_evaluation *evaluation = &run->evaluation;
    const fus_graph *graph = evaluation->graph;
    for (uint32_t i = 0; i < graph->requirements.count; i++) {
        fus_want(evaluation, graph->requirements.items[i].failed);
        fus_want(evaluation, graph->requirements.items[i].culprit);
    }
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        fus_want(evaluation, graph->outputs.items[i]);

    for (uint32_t i = 0; i < graph->requirements.count; i++)
        FUS_TRY(check_requirement(evaluation, &graph->requirements.items[i], error));
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        FUS_TRY(fus_write_value(evaluation, graph->outputs.items[i], run->outputs[i], error));
        fus_drop(evaluation, graph->outputs.items[i]);
    }
    return FUS_OK;
}

fus_status fus_interpret(const fus_graph *graph, const void *const *inputs, void *const *outputs,
                         fus_error *error)
{
    interpretation run = {{.graph = graph, .inputs = inputs}, outputs};
    fus_status status = fus_guarded(interpret, &run, error);
    fus_release_evaluation(&run.evaluation);
    return status;
}

typedef struct {
    fus_evaluation evaluation;
    fus_graph *graph;
    fus_ref x;
} inquiry;

/* Its values are hashed whenever a plan is looked for, however few of them are read. */
static fus_status pin_input(fus_graph *graph, const fus_node *input, fus_error *error)
{
    if (fus_node_bytes(input) > INT64_C(1) << 30)
        return fus_fail(error, FUS_UNSUPPORTED,
                        "the values of input %" PRIu32 " decide a shape, and it has %" PRId64
                        " bytes; the limit is 1 GiB",
                        input->input, fus_node_bytes(input));
    if (!fus_is_pinned(graph, input->input))
        FUS_PUSH(graph->arena, graph->pinned_inputs, input->input);
    return FUS_OK;
}

static void remember(fus_graph *graph, fus_ref x, const fus_array *array)
{
    fus_node *node = &graph->nodes.items[x.index];
    if (node->evaluated)
        return;
    void *data = fus_alloc(graph->arena, (size_t)fus_node_bytes(node), 1);
    fus_write_dense(array, data);
    node->evaluated = data;
}

/* Small results on the way are remembered too, so that a chain of inquiries takes linear time. */
static fus_status inquire(void *job, fus_error *error)
{
    inquiry *asked = job;
    const fus_array *array;
    fus_want(&asked->evaluation, asked->x);
    FUS_TRY(fus_get(&asked->evaluation, asked->x, &array, error));
    remember(asked->graph, asked->x, array);

    for (uint32_t i = 0; i < asked->evaluation.cells.count; i++) {
        const fus_cell *cell = asked->evaluation.cells.items[i];
        const fus_node *node = fus_at(asked->graph, cell->ref);
        if (node->op == FUS_OP_INPUT)
            FUS_TRY(pin_input(asked->graph, node, error));
        if (!fus_is_lazy(node) && fus_node_bytes(node) <= FUS_SMALL_RESULT_BYTES)
            remember(asked->graph, cell->ref, &cell->array);
    }
    return FUS_OK;
}

const void *fus_evaluate(fus_graph *graph, fus_ref x, const void *const *inputs)
{
    if (!x.index)
        fus_reject(graph, FUS_INTERNAL, "there is no value to evaluate");
    if (fus_failed(graph))
        return NULL;
    const fus_node *node = fus_at(graph, x);
    if (node->op == FUS_OP_CONST)
        return node->data;
    if (!node->evaluated) {
        inquiry asked = {{.graph = graph, .inputs = inputs}, graph, x};
        (void)fus_guarded(inquire, &asked, graph->error);
        fus_release_evaluation(&asked.evaluation);
    }
    return fus_failed(graph) ? NULL : node->evaluated;
}
