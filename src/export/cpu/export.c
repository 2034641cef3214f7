#include "export/cpu/export.h"

#include "api/context.h"
#include "base/text.h"
#include "export/cpu/parts.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

typedef struct {
    fus_export *export;
    const fus_model *model;
    const fus_tensor *inputs, *outputs;
    const fus_executable *executable;
    const char *prefix, *capitals; /* What "model" and "MODEL" become in public names. */
    uint32_t *positions;           /* Of each input among those that the export takes. */
    fus_weights weights;
    fus_writer plan;    /* plan.c */
    fus_writer members; /* Of its `plan`. */
} exporter;

static fus_writer new_writer(const exporter *e)
{
    return (fus_writer){.arena = e->export->arena, .depth = 1};
}

/* Defines a table with a row on each line, and makes it a member of the plan. C has no empty
 * arrays. */
static void add_table(exporter *e, const char *type, const char *name, const fus_writer *rows)
{
    if (rows->length == 0)
        return;
    fus_line(&e->plan, "static const %s %s[] = {\n%s};\n", type, name, rows->text);
    fus_line(&e->members, ".%s = {.items = %s, .count = FUS_COUNT(%s)},", name, name, name);
}

/* Ports */

/* Lists the ports in plan.c and model.h. An optional input that was not given keeps its default. */
static void add_ports(exporter *e, bool are_inputs)
{
    fus_arena *arena = e->export->arena;
    const fus_program *program = e->model->program;
    const fus_port *ports = are_inputs ? program->inputs.items : program->outputs.items;
    fus_writer comments = {.arena = arena};
    uint32_t count = 0;
    fus_line(&e->plan, "const %s_port %s_%s[] = {", e->prefix, e->prefix,
             are_inputs ? "inputs" : "outputs");
    for (uint32_t i = 0; i < (are_inputs ? program->inputs.count : program->outputs.count); i++) {
        const fus_tensor *tensor = &(are_inputs ? e->inputs : e->outputs)[i];
        if (tensor->dtype == FUS_NO_DTYPE)
            continue;
        if (are_inputs)
            e->positions[i] = count;
        fus_writer shape = {.arena = arena};
        for (int a = 0; a < tensor->rank; a++)
            fus_write(&shape, "%s%" PRId64, a ? ", " : "", tensor->shape[a]);
        const char *name = fus_c_string(arena, ports[i].name),
                   *dtype = fus_dtype_name(tensor->dtype);
        fus_line(&e->plan, "    {%s, \"%s\", %d, {%s}, %zu},", name, dtype, tensor->rank,
                 tensor->rank ? shape.text : "0", (size_t)fus_layout_of(tensor).high);
        fus_line(&comments, "/* %s %u: %s, %s[%s] */", are_inputs ? "Input" : "Output", count++,
                 name, dtype, fus_text(&shape));
    }
    fus_line(&e->plan, "    {.name = NULL},\n};\n");
    const char *macro =
        fus_format(arena, "#define %s_%s_COUNT", e->capitals, are_inputs ? "INPUT" : "OUTPUT");
    fus_edit_source(e->export, "model.h", fus_format(arena, "%s 1\n", macro),
                    fus_format(arena, "%s%s %u\n", fus_text(&comments), macro, count));
}

/* Memory */

/* A constant that is read only in packed form is not shipped in any other. */
static const bool *find_read_buffers(const exporter *e)
{
    const fus_fusion *fusion = &e->executable->fusion;
    bool *is_read = FUS_NEW(e->export->arena, bool, fusion->buffers.count);
    for (uint32_t k = 0; k < fusion->kernels.count; k++) {
        const fus_tiling *tiling = &e->executable->launches[k].tiling;
        for (uint32_t p = 0; p < tiling->passes.count; p++) {
            for (uint32_t s = 0; s < tiling->passes.items[p].steps.count; s++) {
                const fus_step *step = &tiling->passes.items[p].steps.items[s];
                for (uint32_t i = 0; i < step->slots.count; i++)
                    if (step->slots.items[i].place == FUS_AT_BUFFER)
                        is_read[step->slots.items[i].access.buffer] = true;
            }
        }
    }
    for (uint32_t r = 0; r < fusion->graph->requirements.count; r++) {
        const fus_requirement *requirement = &fusion->graph->requirements.items[r];
        is_read[fusion->buffer_of[requirement->failed.index]] = true;
        if (requirement->culprit.index)
            is_read[fusion->buffer_of[requirement->culprit.index]] = true;
    }
    return is_read;
}

static void add_buffers(exporter *e)
{
    const fus_executable *executable = e->executable;
    const fus_fusion *fusion = &executable->fusion;
    const bool *is_read = find_read_buffers(e);
    fus_writer rows = new_writer(e);
    for (uint32_t b = 0; b < fusion->buffers.count; b++) {
        const fus_buffer *buffer = &fusion->buffers.items[b];
        const fus_node *node = fus_at(fusion->graph, buffer->node);
        fus_write(&rows, "[%u] = ", b);
        if (!is_read[b] || executable->placement.is_banded[b])
            fus_write(&rows, "{IN_BANDS_OR_UNUSED, 0}");
        else if (buffer->storage == FUS_IN_INPUT)
            fus_write(&rows, "{IN_INPUT, %u}", e->positions[node->input]);
        else if (buffer->storage == FUS_IN_OUTPUT)
            fus_write(&rows, "{IN_OUTPUT, %u}", buffer->output);
        else if (buffer->storage == FUS_IN_CONSTANT)
            fus_write(&rows, "{IN_WEIGHTS, %zu}",
                      fus_place_weight(&e->weights, node->data, (size_t)fus_node_bytes(node)));
        else
            fus_write(&rows, "{IN_WORKSPACE, %zu}",
                      fus_cpu_buffers_start(executable) + (size_t)executable->placement.offsets[b]);
        fus_line(&rows, ", /* %s%s */", fus_dtype_tag(node->dtype),
                 fus_shape_text(rows.arena, &node->shape));
    }
    add_table(e, "plan_buffer", "buffers", &rows);
    fus_line(&e->members, ".private_at = %zu,", fus_cpu_private_start(executable));
    fus_line(&e->members, ".private_bytes = %zu,", executable->private_bytes);
}

static void add_panels(exporter *e)
{
    fus_writer rows = new_writer(e);
    for (uint32_t k = 0; k < e->executable->fusion.kernels.count; k++) {
        const fus_launch *launch = &e->executable->launches[k];
        if (launch->panels)
            fus_line(&rows, "{.launch = %u, .at = %zu},", k,
                     fus_place_weight(&e->weights, launch->panels, launch->panel_bytes));
    }
    add_table(e, "plan_panels", "panels", &rows);
}

/* What a run checks */

static void add_requirements(exporter *e)
{
    const fus_fusion *fusion = &e->executable->fusion;
    fus_writer rows = new_writer(e);
    for (uint32_t r = 0; r < fusion->graph->requirements.count; r++) {
        const fus_requirement *requirement = &fusion->graph->requirements.items[r];
        fus_write(&rows, "{.failed = %u, ", fusion->buffer_of[requirement->failed.index]);
        if (requirement->culprit.index)
            fus_write(&rows, ".culprit = %u, .has_culprit = true, ",
                      fusion->buffer_of[requirement->culprit.index]);
        fus_line(&rows, ".before = %s, .after = %s},",
                 fus_c_string(rows.arena, requirement->before),
                 fus_c_string(rows.arena, requirement->after));
    }
    add_table(e, "plan_requirement", "requirements", &rows);
}

static void add_pins(exporter *e)
{
    const fus_graph *graph = e->executable->fusion.graph;
    fus_writer rows = new_writer(e);
    for (uint32_t i = 0; i < graph->pinned_inputs.count; i++) {
        const uint32_t input = graph->pinned_inputs.items[i];
        const fus_tensor *tensor = &e->inputs[input];
        if (tensor->dtype != FUS_NO_DTYPE)
            fus_line(
                &rows, "{.input = %u, .at = %zu},", e->positions[input],
                fus_place_weight(&e->weights, tensor->data, (size_t)fus_layout_of(tensor).high));
    }
    add_table(e, "plan_pin", "pins", &rows);
}

/* The whole */

static void add_plan(exporter *e)
{
    fus_writer maps = {.arena = e->export->arena};
    fus_line(&maps, "/* The model's elementwise code. Sizes are data: see plan.c. */");
    fus_line(&maps, "#include \"prelude.h\"");
    fus_line(&e->plan, "/* The model's tensors, and its kernels with their tiles. */");
    fus_line(&e->plan, "#include \"plan.h\"\n\n#include \"model.h\"\n");
    add_ports(e, true);
    add_ports(e, false);
    add_buffers(e);
    add_panels(e);
    add_requirements(e);
    add_pins(e);
    fus_print_launches(e->executable, &e->plan, &maps);
    if (e->executable->fusion.kernels.count > 0)
        fus_line(&e->members, ".launches = {.items = launches, .count = FUS_COUNT(launches)},");
    fus_line(&e->members, ".weight_bytes = %zu,", e->weights.bytes);
    fus_line(&e->members, ".checksum = 0x%016" PRIx64 ",", fus_add_weights(e->export, &e->weights));
    fus_line(&e->plan, "const struct plan plan = {\n%s};", e->members.text);
    fus_export_text(e->export, "plan.c", e->plan.text);
    fus_export_text(e->export, "maps.c", maps.text);
}

static fus_status check_prefix(const char *prefix, fus_error *error)
{
    bool is_valid = islower((unsigned char)*prefix) &&
                    !prefix[strspn(prefix, "abcdefghijklmnopqrstuvwxyz0123456789_")];
    if (!is_valid)
        return fus_fail(error, FUS_INVALID,
                        "the prefix '%s' must be lower-case letters, digits and underscores, and "
                        "start with a letter",
                        prefix);
    static const char *const taken[] = {"fus", "map", "plan", "weights"};
    bool is_taken = strncmp(prefix, "fus_", strlen("fus_")) == 0;
    for (int i = 0; i < FUS_COUNT(taken); i++)
        is_taken |= strcmp(prefix, taken[i]) == 0;
    if (is_taken)
        return fus_fail(error, FUS_INVALID, "the prefix '%s' is one that Fusile's own code uses",
                        prefix);
    return FUS_OK;
}

/* Before any of the model's names is in the text. */
static void adapt_skeleton(const exporter *e)
{
    int64_t bytes = fus_round_up(fus_max(1, (int64_t)fus_cpu_workspace_bytes(e->executable)),
                                 FUS_WORKSPACE_ALIGNMENT);
    fus_edit_source(e->export, "model.h", "MODEL_WORKSPACE_BYTES 64",
                    fus_format(e->export->arena, "MODEL_WORKSPACE_BYTES %" PRId64, bytes));
    static const char *const files[] = {"Makefile", "demo.c", "model.c", "model.h"};
    for (int i = 0; i < FUS_COUNT(files); i++) {
        fus_edit_source(e->export, files[i], "model_",
                        fus_format(e->export->arena, "%s_", e->prefix));
        fus_edit_source(e->export, files[i], "MODEL_",
                        fus_format(e->export->arena, "%s_", e->capitals));
    }
}

static const fus_tensor *describe_outputs(fus_arena *arena, const fus_program *program,
                                          const fus_graph *graph)
{
    fus_tensor *outputs = FUS_NEW(arena, fus_tensor, program->outputs.count);
    for (uint32_t i = 0; i < program->outputs.count; i++) {
        const fus_dtype dtype = program->outputs.items[i].dtype;
        const fus_shape shape =
            fus_value_shape(dtype, &fus_at(graph, graph->outputs.items[i])->shape);
        outputs[i] = (fus_tensor){.dtype = dtype, .rank = shape.rank};
        memcpy(outputs[i].shape, shape.dims, sizeof shape.dims);
    }
    return outputs;
}

fus_status fus_export_cpu(fus_context *context, const fus_tensor *inputs, const char *prefix,
                          fus_export *export, fus_error *error)
{
    FUS_TRY(check_prefix(prefix, error));
    fus_arena *arena = export->arena;
    const fus_model *model = fus_context_model(context);
    const fus_plan *plan;
    FUS_TRY(fus_context_plan(context, inputs, &plan, error));
    FUS_TRY(fus_plan_build((fus_plan *)plan, error));
    if (plan->is_interpreted)
        return fus_fail(error, FUS_SYSTEM, "exporting needs a C compiler, and '%s' was not found",
                        model->options.cc);

    char *capitals = fus_format(arena, "%s", prefix);
    for (char *letter = capitals; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    exporter e = {.export = export,
                  .model = model,
                  .inputs = inputs,
                  .outputs = describe_outputs(arena, model->program, &plan->graph),
                  .executable = plan->executable,
                  .prefix = prefix,
                  .capitals = capitals,
                  .positions = FUS_NEW(arena, uint32_t, fus_model_input_count(model)),
                  .weights.arena = arena,
                  .plan.arena = arena,
                  .members = {.arena = arena, .depth = 1}};
    fus_add_sources(export, model->options.isa);
    adapt_skeleton(&e);
    add_plan(&e);
    return FUS_OK;
}
