#include "target/cpu/export/export.h"

#include "base/text.h"
#include "target/cpu/export/parts.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    fus_folder *export;
    const fus_coverage *coverage;
    const char *prefix;  /* Of public names. */
    uint32_t *positions; /* Of each input among those that the export takes. */
    fus_weights weights;
    fus_writer plan; /* plan.c */

    /* Of the family at hand: */
    uint32_t number;
    const fus_plan *source;
    const fus_cpu_executable *executable;
    fus_writer members; /* Of its `plan_family`. */
} exporter;

static bool is_open(const exporter *e)
{
    return e->coverage->dimensions.count > 0;
}

static fus_writer new_writer(const exporter *e)
{
    return (fus_writer){.arena = e->export->arena, .depth = 1};
}

static void turn_to_family(exporter *e, uint32_t number)
{
    e->number = number;
    e->source = e->coverage->families.items[number].plan;
    e->executable = e->source->executable;
    e->members = (fus_writer){.arena = e->export->arena, .depth = 2};
}

/* Defines a table with a row on each line, and makes it a member of the family. C has no empty
 * arrays. */
static void add_table(exporter *e, const char *type, const char *member, const fus_writer *rows)
{
    if (rows->length == 0)
        return;
    const char *name = fus_format(
        rows->arena, "%s_%u", strchr(member, '.') ? strchr(member, '.') + 1 : member, e->number);
    fus_line(&e->plan, "static %s %s[] = {\n%s};\n", type, name, rows->text);
    fus_line(&e->members, ".%s = {.items = %s, .count = FUS_COUNT(%s)},", member, name, name);
}

/* Ports */

static fus_shape shape_of_port(const exporter *e, bool is_input, uint32_t index)
{
    return is_input ? fus_tensor_shape(&e->coverage->inputs[index])
                    : fus_output_shape(e->source, index);
}

/* Defines a table of the ports. An optional input that was not given keeps its default. */
static void add_ports(exporter *e, bool are_inputs, const char *declarator)
{
    fus_arena *arena = e->export->arena;
    const fus_program *program = e->source->program;
    const fus_port *ports = are_inputs ? program->inputs.items : program->outputs.items;
    fus_line(&e->plan, "%s[] = {", declarator);
    for (uint32_t i = 0; i < (are_inputs ? program->inputs.count : program->outputs.count); i++) {
        const fus_descriptor *tensor = &(are_inputs ? e->source->inputs : e->source->outputs)[i];
        if (tensor->dtype == FUS_NO_DTYPE)
            continue;
        const fus_shape shape = shape_of_port(e, are_inputs, i);
        fus_writer dims = {.arena = arena};
        for (int a = 0; a < shape.rank; a++)
            fus_write(&dims, "%s%s", a ? ", " : "", fus_size_source(arena, shape.dims[a]));
        fus_line(&e->plan, "    {%s, \"%s\", %d, {%s}, %zu},", fus_c_string(arena, ports[i].name),
                 fus_dtype_name(tensor->dtype), shape.rank, shape.rank ? dims.text : "0",
                 is_open(e) ? tensor->element_bytes : (size_t)tensor->high);
    }
    fus_line(&e->plan, "    {.name = NULL},\n};\n");
}

/* Each family has its own shapes for the outputs, so an open export's comments give none. */
static const char *describe_shape(const exporter *e, bool is_input, uint32_t index)
{
    if (is_open(e) && !is_input)
        return "";
    const fus_shape shape = shape_of_port(e, is_input, index);
    fus_writer text = {.arena = e->export->arena};
    for (int a = 0; a < shape.rank; a++) {
        const int64_t size = shape.dims[a];
        fus_write(
            &text, "%s%s", a ? ", " : "",
            fus_is_plain(size)
                ? fus_size_source(text.arena, size)
                : fus_c_string(text.arena, e->coverage->dimensions.items[fus_term_of(size)].name));
    }
    return fus_format(text.arena, "[%s]", fus_text(&text));
}

/* Lists the ports as comments, and returns their number. */
static uint32_t describe_ports(exporter *e, bool are_inputs, fus_writer *comments)
{
    const fus_program *program = e->source->program;
    const fus_port *ports = are_inputs ? program->inputs.items : program->outputs.items;
    uint32_t count = 0;
    for (uint32_t i = 0; i < (are_inputs ? program->inputs.count : program->outputs.count); i++) {
        const fus_dtype dtype = (are_inputs ? e->source->inputs : e->source->outputs)[i].dtype;
        if (dtype == FUS_NO_DTYPE)
            continue;
        if (are_inputs)
            e->positions[i] = count;
        fus_line(comments, "/* %s %u: %s, %s%s */", are_inputs ? "Input" : "Output", count++,
                 fus_c_string(comments->arena, ports[i].name), fus_dtype_name(dtype),
                 describe_shape(e, are_inputs, i));
    }
    return count;
}

/* Lists them in plan.c, and as comments. */
static void add_dimensions(exporter *e, fus_writer *comments)
{
    fus_line(&e->plan, "const model_dimension model_dimensions[] = {");
    for (uint32_t d = 0; d < e->coverage->dimensions.count; d++) {
        const fus_dimension *dimension = &e->coverage->dimensions.items[d];
        const char *name = fus_c_string(comments->arena, dimension->name);
        fus_line(&e->plan, "    {%s, %" PRId64 ", %" PRId64 "},", name, dimension->lowest,
                 dimension->highest);
        fus_line(comments, "/* Dimension %u: %s, from %" PRId64 " to %" PRId64 " */", d, name,
                 dimension->lowest, dimension->highest);
    }
    fus_line(&e->plan, "    {.name = NULL},\n};\n");
}

/* Memory */

/* A constant that is read only in packed form is not shipped in any other. */
static const bool *find_read_buffers(const exporter *e)
{
    const fus_fusion *fusion = &e->executable->fusion;
    bool *is_read = FUS_NEW(e->export->arena, bool, fusion->buffers.count);
    for (uint32_t k = 0; k < fusion->kernels.count; k++) {
        const fus_tiling *tiling = &e->executable->list.launches.items[k].tiling;
        for (uint32_t p = 0; p < tiling->passes.count; p++) {
            for (uint32_t s = 0; s < tiling->passes.items[p].steps.count; s++) {
                const fus_step *step = &tiling->passes.items[p].steps.items[s];
                for (uint32_t i = 0; i < step->slots.count; i++)
                    if (step->slots.items[i].place == FUS_AT_BUFFER)
                        is_read[step->slots.items[i].access.buffer] = true;
            }
        }
    }
    const fus_launch_list *list = &e->executable->list;
    for (const fus_run_check *c = list->checks.items; c < FUS_END(list->checks); c++)
        is_read[c->failed] = is_read[c->has_culprit ? c->culprit : c->failed] = true;
    for (uint32_t l = 0; l < list->loops.count; l++)
        for (int kind = 0; kind < FUS_HANDOVER_KINDS; kind++)
            FUS_EACH_HANDOVER (handover, &list->loops.items[l], kind)
                is_read[handover->from] = is_read[handover->to] = true;
    return is_read;
}

static void add_buffers(exporter *e)
{
    static const char *const storages[] = {[FUS_IN_WORKSPACE] = "WORKSPACE",
                                           [FUS_IN_INPUT] = "INPUT",
                                           [FUS_IN_CONSTANT] = "CONSTANT",
                                           [FUS_IN_OUTPUT] = "OUTPUT"};
    const fus_fusion *fusion = &e->executable->fusion;
    const fus_launch_list *list = &e->executable->list;
    const bool *is_read = find_read_buffers(e);
    fus_writer rows = new_writer(e);
    for (uint32_t b = 0; b < fusion->buffers.count; b++) {
        const fus_node *node = fus_at(fusion->graph, fusion->buffers.items[b].node);
        fus_location at = is_read[b] ? list->buffers.items[b] : (fus_location){0};
        if (at.storage == FUS_IN_INPUT)
            at.index = e->positions[at.index];
        if (at.storage == FUS_IN_CONSTANT)
            at.offset =
                (int64_t)fus_place_weight(&e->weights, node->data, (size_t)fus_node_bytes(node));
        const fus_shape example = fus_shape_in(e->source->sizes, &node->shape);
        fus_line(&rows, "[%u] = {FUS_IN_%s, %u, %s}, /* %s%s */", b, storages[at.storage], at.index,
                 fus_size_source(rows.arena, at.offset), fus_dtype_tag(node->dtype),
                 fus_shape_text(rows.arena, &example));
    }
    add_table(e, "fus_location", "list.buffers", &rows);
    fus_line(&e->members, ".list.private_at = %" PRId64 ",", list->private_at);
    fus_line(&e->members, ".list.private_bytes = %s,",
             fus_size_source(rows.arena, list->private_bytes));
    fus_line(&e->members, ".list.workspace_bytes = %s,",
             fus_size_source(rows.arena, list->workspace_bytes));
}

static void add_panels(exporter *e)
{
    fus_writer rows = new_writer(e);
    for (uint32_t k = 0; k < e->executable->fusion.kernels.count; k++) {
        const fus_launch *launch = &e->executable->list.launches.items[k];
        if (launch->panels)
            fus_line(&rows, "{.launch = %u, .at = %zu},", k,
                     fus_place_weight(&e->weights, launch->panels, launch->panel_bytes));
    }
    add_table(e, "const plan_panels", "panels", &rows);
}

static void add_loops(exporter *e)
{
    const fus_loops *loops = &e->executable->list.loops;
    fus_writer rows = new_writer(e);
    for (const fus_loop *loop = loops->items; loop != FUS_END(*loops); loop++) {
        fus_write(&rows, "{%u, %u, %s, .is_conditional = %s", loop->first, loop->end,
                  fus_size_source(rows.arena, loop->trips),
                  loop->is_conditional ? "true" : "false");
        for (int kind = 0; kind < FUS_HANDOVER_KINDS; kind++) {
            fus_writer items = {.arena = rows.arena};
            FUS_EACH_HANDOVER (handover, loop, kind)
                fus_write(&items, "{%u, %u, %s}, ", handover->from, handover->to,
                          fus_size_source(rows.arena, handover->bytes));
            if (items.length)
                fus_write(&rows, ",\n     .handovers[%d] = {(fus_handover[]){%s}, .count = %u}",
                          kind, items.text, loop->handovers[kind].count);
        }
        fus_line(&rows, "},");
    }
    add_table(e, "fus_loop", "list.loops", &rows);
}

/* What a run checks */

static void add_checks(exporter *e)
{
    const fus_launch_list *list = &e->executable->list;
    fus_writer rows = new_writer(e);
    for (const fus_run_check *c = list->checks.items; c < FUS_END(list->checks); c++)
        fus_line(&rows, "{%u, %u, %s, %s, %s},", c->failed, c->has_culprit ? c->culprit : 0,
                 c->has_culprit ? "true" : "false", fus_c_string(rows.arena, c->before),
                 fus_c_string(rows.arena, c->after));
    add_table(e, "fus_run_check", "list.checks", &rows);
}

static void add_pins(exporter *e)
{
    const fus_graph *graph = e->executable->fusion.graph;
    fus_writer rows = new_writer(e);
    for (uint32_t i = 0; i < graph->pinned_inputs.count; i++) {
        const uint32_t input = graph->pinned_inputs.items[i];
        const fus_tensor *tensor = &e->coverage->inputs[input];
        if (tensor->dtype != FUS_NO_DTYPE && tensor->data)
            fus_line(&rows, "{.input = %u, .at = %zu},", e->positions[input],
                     fus_place_weight(&e->weights, tensor->data,
                                      (size_t)fus_descriptor_of(tensor).high));
    }
    add_table(e, "const plan_pin", "pins", &rows);
}

/* The whole */

static void add_sizes(exporter *e)
{
    fus_arena *arena = e->export->arena;
    const char *terms = fus_format(arena, "terms_%u", e->number);
    fus_print_size_program(&e->plan, terms, e->coverage->families.items[e->number].sizes);
    add_ports(e, false, fus_format(arena, "static const model_port outputs_%u", e->number));
    fus_line(&e->members, ".sizes = {%s, FUS_COUNT(%s)},", terms, terms);
    fus_line(&e->members, ".outputs = outputs_%u,", e->number);
}

static void add_family(exporter *e, fus_writer *families)
{
    if (is_open(e))
        add_sizes(e);
    add_buffers(e);
    add_panels(e);
    add_loops(e);
    add_checks(e);
    add_pins(e);
    if (e->executable->list.launches.count > 0)
        fus_line(&e->members,
                 ".list.launches = {.items = launches_%u, .count = FUS_COUNT(launches_%u)},",
                 e->number, e->number);
    fus_line(families, "{\n%s    },", e->members.text);
}

static void add_plan(exporter *e)
{
    fus_writer maps = {.arena = e->export->arena}, families = new_writer(e);
    fus_line(&maps, "/* The model's elementwise code. Sizes are data: see plan.c. */");
    fus_line(&maps, "#include \"prelude.h\"");
    fus_print_launches(e->coverage, &e->plan, &maps);
    for (uint32_t f = 0; f < e->coverage->families.count; f++) {
        turn_to_family(e, f);
        add_family(e, &families);
    }
    fus_line(&e->plan, "static plan_family families[] = {\n%s};\n", families.text);
    fus_open(&e->plan, "const struct plan plan =");
    fus_line(&e->plan, ".weight_bytes = %zu,", e->weights.bytes);
    fus_line(&e->plan, ".checksum = 0x%016" PRIx64 ",", fus_add_weights(e->export, &e->weights));
    fus_line(&e->plan, ".families = {.items = families, .count = FUS_COUNT(families)},");
    if (is_open(e))
        fus_line(&e->plan, ".inputs = inputs,");
    if (e->coverage->refusal)
        fus_line(&e->plan, ".refusal = %s,", fus_c_string(maps.arena, e->coverage->refusal));
    e->plan.depth--;
    fus_line(&e->plan, "};");
    fus_folder_text(e->export, "plan.c", e->plan.text);
    fus_folder_text(e->export, "maps.c", maps.text);
}

static fus_status check_prefix(const char *prefix, fus_error *error)
{
    FUS_TRY(fus_check_prefix(prefix, error));
    static const char *const taken[] = {"fus", "map", "plan", "weights"};
    bool is_taken = strncmp(prefix, "fus_", strlen("fus_")) == 0;
    for (int i = 0; i < FUS_COUNT(taken); i++)
        is_taken |= strcmp(prefix, taken[i]) == 0;
    if (is_taken)
        return fus_fail(error, FUS_INVALID, "the prefix '%s' is one that Fusile's own code uses",
                        prefix);
    return FUS_OK;
}

/* Begins plan.c too, with the dimensions and the ports. */
static void add_skeleton(exporter *e)
{
    fus_arena *arena = e->export->arena;
    const fus_isa *isa = e->executable->options.isa;
    fus_writer inputs = {.arena = arena}, outputs = {.arena = arena}, flags = {.arena = arena};
    fus_line(&e->plan, "/* The model's tensors, and its kernels with their tiles. */");
    fus_line(&e->plan, "#include \"plan.h\"\n");
    fus_writer dimensions = {.arena = arena};
    if (is_open(e)) {
        add_dimensions(e, &dimensions);
        add_ports(e, true, "static const model_port inputs");
    } else {
        add_ports(e, true, "const model_port model_inputs");
        add_ports(e, false, "const model_port model_outputs");
    }
    const uint32_t input_count = describe_ports(e, true, &inputs);
    const uint32_t output_count = describe_ports(e, false, &outputs);
    int64_t term_count = 0;
    for (uint32_t f = 0; f < e->coverage->families.count; f++)
        term_count = fus_max(term_count, e->coverage->families.items[f].sizes.count);
    for (const char *const *flag = isa->flags; *flag; flag++)
        fus_write(&flags, " %s", *flag);
    const int64_t bytes = fus_aligned_workspace_bytes(&e->executable->list, e->source->sizes);
    const fus_blank blanks[] = {
        {"prefix", e->prefix},
        {"PREFIX", fus_capitals(arena, e->prefix)},
        {"if_open", is_open(e) ? "" : NULL},
        {"if_fixed", is_open(e) ? NULL : ""},
        {"dimension_list", fus_text(&dimensions)},
        {"dimension_count", fus_format(arena, "%u", e->coverage->dimensions.count)},
        {"term_count", fus_format(arena, "%" PRId64, term_count)},
        {"input_list", fus_text(&inputs)},
        {"input_count", fus_format(arena, "%u", input_count)},
        {"output_list", fus_text(&outputs)},
        {"output_count", fus_format(arena, "%u", output_count)},
        {"workspace_bytes", fus_format(arena, "%" PRId64, bytes)},
        {"isa", isa->name},
        {"isa_flags", fus_text(&flags)},
        {"sources", fus_shipped_sources(arena)},
    };
    fus_add_sources(e->export, blanks);
}

fus_status fus_cpu_export(const fus_coverage *coverage, const char *prefix, fus_folder *export,
                          fus_error *error)
{
    FUS_TRY(check_prefix(prefix, error));
    fus_arena *arena = export->arena;
    exporter e = {export, coverage, prefix, .weights.arena = arena, .plan.arena = arena};
    turn_to_family(&e, 0);
    e.positions = FUS_NEW(arena, uint32_t, e.source->program->inputs.count);
    add_skeleton(&e);
    add_plan(&e);
    return FUS_OK;
}
