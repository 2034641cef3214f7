/* The graph as text. Live nodes are numbered afresh, so dead ones leave no trace:
 *
 *     %2: f32[3, 2] = view %1 as [2, 3] at (i1, i0)
 */
#include "base/integer.h"
#include "ir/graph.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_ELEMENTS_SHOWN = 8 };

static void write_element(fus_writer *writer, fus_dtype dtype, const char *bytes)
{
    union {
        uint64_t bits;
        float single;
        double wide;
    } element = {0};
    memcpy(&element, bytes, fus_dtype_size(dtype));
    uint64_t sign = UINT64_C(1) << (8 * fus_dtype_size(dtype) - 1);

    if (dtype == FUS_F32)
        fus_write(writer, " %.9g", element.single);
    else if (dtype == FUS_F64)
        fus_write(writer, " %.17g", element.wide);
    else if (fus_is(dtype, FUS_FLOAT))
        fus_write(writer, " 0x%04" PRIx64, element.bits);
    else if (fus_is(dtype, FUS_SIGNED))
        fus_write(writer, " %" PRId64, (int64_t)((element.bits ^ sign) - sign));
    else
        fus_write(writer, " %" PRIu64, element.bits);
}

static void write_data(fus_writer *writer, const fus_node *node)
{
    int64_t count = fus_elements(&node->shape);
    size_t size = fus_dtype_size(node->dtype);
    for (int64_t i = 0; i < fus_min(count, MOST_ELEMENTS_SHOWN); i++)
        write_element(writer, node->dtype, (const char *)node->data + (size_t)i * size);
    if (count > MOST_ELEMENTS_SHOWN)
        fus_write(writer, " ...");
}

static void write_affine(fus_writer *writer, const fus_affine *affine)
{
    bool is_first = affine->origin == 0;
    if (!is_first)
        fus_write(writer, "%" PRId64, affine->origin);
    for (int a = 0; a < FUS_MAX_RANK; a++) {
        int64_t stride = affine->strides[a];
        if (stride == 0)
            continue;
        if (is_first)
            fus_write(writer, "%s", stride < 0 ? "-" : "");
        else
            fus_write(writer, " %c ", stride < 0 ? '-' : '+');
        if (imaxabs(stride) != 1)
            fus_write(writer, "%jd ", imaxabs(stride));
        fus_write(writer, "i%d", a);
        is_first = false;
    }
    if (is_first)
        fus_write(writer, "0");
}

static void write_view(fus_writer *writer, const fus_node *node)
{
    if (fus_view_is_reshape(node->view, &node->shape))
        return;
    fus_write(writer, " as %s at (", fus_shape_text(writer->arena, &node->view->source));
    for (int d = 0; d < node->view->source.rank; d++) {
        fus_affine coordinate = fus_view_coordinate(node->view, d);
        fus_write(writer, "%s", d ? ", " : "");
        write_affine(writer, &coordinate);
    }
    fus_write(writer, ")");
}

static void write_attributes(fus_writer *writer, const fus_node *node)
{
    if (node->combiner != FUS_OP_NONE)
        fus_write(writer, " by %s", fus_op_info(node->combiner)->name);
    if (node->is_seldom)
        fus_write(writer, " seldom");
    switch (node->op) {
    case FUS_OP_INPUT:
        fus_write(writer, " %" PRIu32, node->input);
        if (node->offset != 0)
            fus_write(writer, " from %" PRId64, node->offset);
        break;
    case FUS_OP_CONST:
        write_data(writer, node);
        break;
    case FUS_OP_VIEW:
        write_view(writer, node);
        break;
    case FUS_OP_REDUCE:
        fus_write(writer, " over");
        FUS_EACH_BIT (axis, node->axes)
            fus_write(writer, " %d", axis);
        break;
    case FUS_OP_CONCAT:
    case FUS_OP_GATHER:
    case FUS_OP_SCATTER:
    case FUS_OP_SCAN:
        fus_write(writer, " along %d", node->axis);
        break;
    default:
        break;
    }
}

void fus_dump_graph(const fus_graph *graph, fus_writer *writer)
{
    const bool *live = fus_live_nodes(graph, writer->arena);
    uint32_t *numbers = FUS_NEW(writer->arena, uint32_t, graph->nodes.count);
    uint32_t count = 0;
    for (uint32_t i = 0; i < graph->nodes.count; i++) {
        if (!live[i])
            continue;
        const fus_node *node = &graph->nodes.items[i];
        numbers[i] = ++count;
        fus_write(writer, "%%%" PRIu32 ": %s%s = %s", numbers[i], fus_dtype_tag(node->dtype),
                  fus_shape_text(writer->arena, &node->shape), fus_op_info(node->op)->name);
        for (uint32_t a = 0; a < node->arg_count; a++)
            fus_write(writer, "%s %%%" PRIu32, a ? "," : "", numbers[node->args[a].index]);
        write_attributes(writer, node);
        fus_end_line(writer);
    }
    for (uint32_t i = 0; i < graph->requirements.count; i++) {
        const fus_requirement *requirement = &graph->requirements.items[i];
        fus_write(writer, "fail if %%%" PRIu32, numbers[requirement->failed.index]);
        if (requirement->culprit.index)
            fus_write(writer, " naming %%%" PRIu32, numbers[requirement->culprit.index]);
        fus_end_line(writer);
    }
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        fus_line(writer, "output %%%" PRIu32, numbers[graph->outputs.items[i].index]);
}
