#include "target/cpu/export/export.h"

#include "base/text.h"
#include "target/cpu/export/parts.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

typedef struct {
    fus_folder *export;
    const fus_plan *source;
    const fus_tensor *inputs;
    const fus_cpu_executable *executable;
    const char *prefix;  /* Of public names. */
    uint32_t *positions; /* Of each input among those that the export takes. */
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
static void add_table(exporter *e, const char *type, const char *member, const fus_writer *rows)
{
    if (rows->length == 0)
        return;
    const char *name = strchr(member, '.') ? strchr(member, '.') + 1 : member;
    fus_line(&e->plan, "static %s %s[] = {\n%s};\n", type, name, rows->text);
    fus_line(&e->members, ".%s = {.items = %s, .count = FUS_COUNT(%s)},", member, name, name);
}

/* Ports */

/* Lists the ports in plan.c, and as comments. Returns their number. An optional input that was
 * not given keeps its default. */
static uint32_t add_ports(exporter *e, bool are_inputs, fus_writer *comments)
{
    fus_arena *arena = e->export->arena;
    const fus_program *program = e->source->program;
    const fus_port *ports = are_inputs ? program->inputs.items : program->outputs.items;
    uint32_t count = 0;
    fus_line(&e->plan, "const %s_port %s_%s[] = {", e->prefix, e->prefix,
             are_inputs ? "inputs" : "outputs");
    for (uint32_t i = 0; i < (are_inputs ? program->inputs.count : program->outputs.count); i++) {
        const fus_descriptor *tensor = &(are_inputs ? e->source->inputs : e->source->outputs)[i];
        if (tensor->dtype == FUS_NO_DTYPE)
            continue;
        if (are_inputs)
            e->positions[i] = count;
        fus_writer shape = {.arena = arena};
        for (int a = 0; a < tensor->shape.rank; a++)
            fus_write(&shape, "%s%" PRId64, a ? ", " : "", tensor->shape.dims[a]);
        const char *name = fus_c_string(arena, ports[i].name),
                   *dtype = fus_dtype_name(tensor->dtype);
        fus_line(&e->plan, "    {%s, \"%s\", %d, {%s}, %zu},", name, dtype, tensor->shape.rank,
                 tensor->shape.rank ? shape.text : "0", (size_t)tensor->high);
        fus_line(comments, "/* %s %u: %s, %s[%s] */", are_inputs ? "Input" : "Output", count++,
                 name, dtype, fus_text(&shape));
    }
    fus_line(&e->plan, "    {.name = NULL},\n};\n");
    return count;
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
    for (const fus_run_check *c = list->checks.items; c < list->checks.items + list->checks.count;
         c++)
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
        fus_line(&rows, "[%u] = {FUS_IN_%s, %u, %" PRId64 "}, /* %s%s */", b, storages[at.storage],
                 at.index, at.offset, fus_dtype_tag(node->dtype),
                 fus_shape_text(rows.arena, &node->shape));
    }
    add_table(e, "fus_location", "list.buffers", &rows);
    fus_line(&e->members, ".list.private_at = %" PRId64 ",", list->private_at);
    fus_line(&e->members, ".list.private_bytes = %" PRId64 ",", list->private_bytes);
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
    for (const fus_loop *loop = loops->items; loop != loops->items + loops->count; loop++) {
        fus_write(&rows, "{%u, %u, %" PRId64 ", .is_conditional = %s", loop->first, loop->end,
                  loop->trips, loop->is_conditional ? "true" : "false");
        for (int kind = 0; kind < FUS_HANDOVER_KINDS; kind++) {
            fus_writer items = {.arena = rows.arena};
            FUS_EACH_HANDOVER (handover, loop, kind)
                fus_write(&items, "{%u, %u, %" PRId64 "}, ", handover->from, handover->to,
                          handover->bytes);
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
    for (const fus_run_check *c = list->checks.items; c < list->checks.items + list->checks.count;
         c++)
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
        const fus_tensor *tensor = &e->inputs[input];
        if (tensor->dtype != FUS_NO_DTYPE)
            fus_line(&rows, "{.input = %u, .at = %zu},", e->positions[input],
                     fus_place_weight(&e->weights, tensor->data,
                                      (size_t)fus_descriptor_of(tensor).high));
    }
    add_table(e, "const plan_pin", "pins", &rows);
}

/* The whole */

static void add_plan(exporter *e)
{
    fus_writer maps = {.arena = e->export->arena};
    fus_line(&maps, "/* The model's elementwise code. Sizes are data: see plan.c. */");
    fus_line(&maps, "#include \"prelude.h\"");
    add_buffers(e);
    add_panels(e);
    add_loops(e);
    add_checks(e);
    add_pins(e);
    fus_print_launches(e->executable, &e->plan, &maps);
    if (e->executable->fusion.kernels.count > 0)
        fus_line(&e->members,
                 ".list.launches = {.items = launches, .count = FUS_COUNT(launches)},");
    fus_line(&e->members, ".weight_bytes = %zu,", e->weights.bytes);
    fus_line(&e->members, ".checksum = 0x%016" PRIx64 ",", fus_add_weights(e->export, &e->weights));
    fus_line(&e->plan, "struct plan plan = {\n%s};", e->members.text);
    fus_folder_text(e->export, "plan.c", e->plan.text);
    fus_folder_text(e->export, "maps.c", maps.text);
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

/* Begins plan.c too, with the ports. */
static void add_skeleton(exporter *e)
{
    fus_arena *arena = e->export->arena;
    const fus_isa *isa = e->executable->options.isa;
    fus_writer inputs = {.arena = arena}, outputs = {.arena = arena}, flags = {.arena = arena};
    fus_line(&e->plan, "/* The model's tensors, and its kernels with their tiles. */");
    fus_line(&e->plan, "#include \"plan.h\"\n\n#include \"model.h\"\n");
    const uint32_t input_count = add_ports(e, true, &inputs);
    const uint32_t output_count = add_ports(e, false, &outputs);
    char *capitals = fus_format(arena, "%s", e->prefix);
    for (char *letter = capitals; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    for (const char *const *flag = isa->flags; *flag; flag++)
        fus_write(&flags, " %s", *flag);
    const int64_t bytes = fus_round_up(fus_max(1, (int64_t)e->executable->list.workspace_bytes),
                                       FUS_WORKSPACE_ALIGNMENT);
    const fus_blank blanks[] = {
        {"prefix", e->prefix},
        {"PREFIX", capitals},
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
    const fus_plan *plan = coverage->families.items[0].plan;
    const fus_tensor *inputs = coverage->inputs;
    fus_arena *arena = export->arena;
    exporter e = {.export = export,
                  .source = plan,
                  .inputs = inputs,
                  .executable = plan->executable,
                  .prefix = prefix,
                  .positions = FUS_NEW(arena, uint32_t, plan->program->inputs.count),
                  .weights.arena = arena,
                  .plan.arena = arena,
                  .members = {.arena = arena, .depth = 1}};
    add_skeleton(&e);
    add_plan(&e);
    return FUS_OK;
}
