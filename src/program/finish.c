/* Finishing a program.
 * Ensures: every value has one definition and a dtype, every node fits its row, and nodes follow
 *          those that they read from. Nodes that were in order stay as they were. Linear. */
#include "program/operator.h"
#include "program/program.h"
#include "program/signature.h"

#include <inttypes.h>

typedef enum { UNSEEN, WAITING, PLACED } node_state;

typedef struct {
    fus_program *program;
    uint32_t *producers; /* For each value, 1 + the index of its node; else 0. */
    fus_error *error;
} finisher;

static bool is_defined(const finisher *job, fus_value_id id)
{
    const fus_value *value = &job->program->values.items[id.index];
    return value->is_input || value->literal || job->producers[id.index];
}

static const char *name_of(const finisher *job, fus_value_id id)
{
    return job->program->values.items[id.index].name;
}

static fus_status fail_at(const finisher *job, const fus_call *node)
{
    fus_locate_call(job->error, node);
    return FUS_INVALID;
}

static fus_status find_producers(finisher *job)
{
    for (uint32_t n = 0; n < job->program->nodes.count; n++) {
        const fus_call *node = &job->program->nodes.items[n];
        for (uint32_t i = 0; i < node->outputs.count; i++) {
            fus_value_id id = node->outputs.items[i];
            if (!id.index)
                continue;
            if (is_defined(job, id)) {
                fus_describe(job->error, FUS_INVALID, "output \"%s\" is already defined",
                             name_of(job, id));
                return fail_at(job, node);
            }
            job->producers[id.index] = n + 1;
        }
    }
    return FUS_OK;
}

/* Depth first, on a stack of our own, because a chain of nodes may be very long. */
static fus_status sort_nodes(finisher *job, fus_arena *scratch)
{
    uint32_t count = job->program->nodes.count;
    const fus_call *nodes = fus_copy(scratch, job->program->nodes.items, count, sizeof *nodes);
    node_state *states = FUS_NEW(scratch, node_state, count);
    uint32_t *next_input = FUS_NEW(scratch, uint32_t, count);
    uint32_t *stack = FUS_NEW(scratch, uint32_t, count);
    uint32_t depth = 0;
    uint32_t placed = 0;

    for (uint32_t root = 0; root < count; root++) {
        if (states[root] == UNSEEN)
            stack[depth++] = root;
        while (depth > 0) {
            uint32_t n = stack[depth - 1];
            states[n] = WAITING;
            if (next_input[n] == fus_count_prerequisites(&nodes[n])) {
                job->program->nodes.items[placed++] = nodes[n];
                states[n] = PLACED;
                depth--;
                continue;
            }
            fus_value_id id = fus_prerequisite(&nodes[n], next_input[n]++);
            uint32_t producer = job->producers[id.index];
            bool is_undefined = id.index && !is_defined(job, id);
            if (is_undefined || (producer && states[producer - 1] == WAITING)) {
                fus_describe(job->error, FUS_INVALID, "input \"%s\" %s", name_of(job, id),
                             is_undefined ? "is not defined"
                                          : "depends on this node's own result: a cycle");
                return fail_at(job, &nodes[n]);
            }
            if (producer && states[producer - 1] == UNSEEN)
                stack[depth++] = producer - 1;
        }
    }
    return FUS_OK;
}

static bool fits_port(const fus_literal *literal, const fus_port *port)
{
    if (literal->dtype != port->dtype ||
        (port->rank != FUS_UNKNOWN && port->rank != literal->shape.rank))
        return false;
    for (int axis = 0; axis < port->rank; axis++)
        if (port->shape[axis] != FUS_UNKNOWN && port->shape[axis] != literal->shape.dims[axis])
            return false;
    return true;
}

/* Its default is for a plan that turns out to draw nothing. */
static void add_seed_if_needed(fus_program *program)
{
    static const uint64_t zero;
    static const fus_literal unused = {FUS_U64, .data = &zero};
    for (uint32_t n = 0; n < program->nodes.count; n++) {
        const fus_call *node = &program->nodes.items[n];
        program->has_seed |= node->row->needs_seed && node->row->needs_seed(node);
    }
    if (!program->has_seed)
        return;
    const fus_port port = {.name = "fusile.seed", .dtype = FUS_U64};
    const fus_value_id id = fus_new_value(program, port.name);
    program->values.items[id.index] = (fus_value){port.name, FUS_U64, &unused, .is_input = true};
    FUS_PUSH(&program->arena, program->inputs, port);
    FUS_PUSH(&program->arena, program->input_values, id);
}

static fus_status finish_inputs(finisher *job)
{
    fus_program *program = job->program;
    for (uint32_t i = 0; i < program->inputs.count; i++) {
        fus_port *port = &program->inputs.items[i];
        const fus_literal *literal =
            program->values.items[program->input_values.items[i].index].literal;
        port->is_optional = literal != NULL;
        if (literal && !fits_port(literal, port))
            return fus_fail(job->error, FUS_INVALID,
                            "input \"%s\": its default, %s %s, is not of the declared type",
                            port->name, fus_dtype_name(literal->dtype),
                            fus_shape_text(&program->arena, &literal->shape));
    }
    return FUS_OK;
}

static fus_status finish_outputs(finisher *job)
{
    fus_program *program = job->program;
    if (program->outputs.count == 0)
        return fus_fail(job->error, FUS_INVALID, "the model has no outputs");
    for (uint32_t i = 0; i < program->outputs.count; i++) {
        fus_port *port = &program->outputs.items[i];
        fus_value_id id = program->output_values.items[i];
        fus_dtype dtype = program->values.items[id.index].dtype;
        if (!is_defined(job, id))
            return fus_fail(job->error, FUS_INVALID, "output \"%s\" is not defined", port->name);
        if (port->dtype != FUS_NO_DTYPE && port->dtype != dtype)
            return fus_fail(job->error, FUS_INVALID, "output \"%s\": found %s, declared as %s",
                            port->name, fus_dtype_name(dtype), fus_dtype_name(port->dtype));
        port->dtype = dtype;
    }
    return FUS_OK;
}

/* Once something is lacking, dtypes are unknown and other failures may be only its echoes. So the
 * check goes on just to find what else is lacking. */
static fus_status check_nodes(finisher *job)
{
    fus_program *program = job->program;
    for (uint32_t n = 0; n < program->nodes.count; n++) {
        fus_call *node = &program->nodes.items[n];
        if (!node->row)
            continue;
        fus_status status = fus_check_signature(program, node, job->error);
        if (status == FUS_OK) {
            const char *result = name_of(job, node->outputs.items[0]);
            node->origin = (fus_origin){node->source_op ? node->source_op : node->op,
                                        *node->name ? node->name : result, node->place};
        } else if (program->lacks.count == 0) {
            fus_locate_call(job->error, node);
            return status;
        }
    }
    return FUS_OK;
}

static fus_status check_graph(finisher *job)
{
    FUS_TRY(find_producers(job));
    FUS_TRY(sort_nodes(job, &job->program->arena));
    return check_nodes(job);
}

fus_status fus_program_finish(fus_program *program, fus_error *error)
{
    if (program->nodes.count > FUS_MAX_PROGRAM_NODES)
        return fus_fail(error, FUS_UNSUPPORTED, "the model has %" PRIu32 " nodes; the limit is %d",
                        program->nodes.count, FUS_MAX_PROGRAM_NODES);
    for (uint32_t n = 0; n < program->nodes.count; n++)
        fus_bind_operator(program, &program->nodes.items[n]);

    /* One more, since an empty slot is value 0 even in a program that names no value. */
    finisher job = {program, FUS_NEW(&program->arena, uint32_t, program->values.count + 1), error};
    fus_status status = check_graph(&job);
    FUS_TRY(fus_report_lacks(program, error));
    FUS_TRY(status);
    add_seed_if_needed(program);
    FUS_TRY(finish_inputs(&job));
    FUS_TRY(finish_outputs(&job));
    return FUS_OK;
}
