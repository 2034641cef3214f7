/* Einsum: operands are multiplied from left to right, each step as one batched matrix product. */
#include "ir/rewrite.h"
#include "ops/shared/composite.h"
#include "program/lowering.h"

#include <inttypes.h>
#include <string.h>

/* A label is a letter, in the order of an implicit output, or an axis of the ellipsis, counted so
 * that ellipses of all lengths end alike. */
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
enum { LETTERS = sizeof letters - 1, LABELS = LETTERS + FUS_MAX_RANK };
_Static_assert(LABELS <= 64, "a set of labels is one word");

typedef uint64_t label_set;

typedef struct {
    fus_ref value;
    int rank;
    int labels[FUS_MAX_RANK];
} term;

typedef struct {
    fus_graph *graph;
    const char *equation;
    int64_t extents[LABELS];
    int uses[LABELS];
} einsum;

static label_set only(int label)
{
    return UINT64_C(1) << label;
}

static label_set labels_of(const term *x)
{
    label_set set = 0;
    for (int axis = 0; axis < x->rank; axis++)
        set |= only(x->labels[axis]);
    return set;
}

static void refuse(const einsum *sum, const char *reason)
{
    fus_reject(sum->graph, FUS_INVALID, "equation \"%s\": %s", sum->equation, reason);
}

static void add_label(const einsum *sum, term *x, int label)
{
    if (x->rank < FUS_MAX_RANK)
        x->labels[x->rank++] = label;
    else
        fus_reject(sum->graph, FUS_UNSUPPORTED, "equation \"%s\" needs more than %d axes at once",
                   sum->equation, FUS_MAX_RANK);
}

static int count_letters(const char *text)
{
    int count = 0;
    for (; *text; text++)
        count += strchr(letters, *text) != NULL;
    return count;
}

static term parse_term(const einsum *sum, const char *text, int ellipsis_rank)
{
    term x = {0};
    const char *ellipsis = strstr(text, "...");
    for (const char *at = text; *at; at++) {
        const char *letter = strchr(letters, *at);
        if (letter) {
            add_label(sum, &x, (int)(letter - letters));
        } else if (at == ellipsis) {
            for (int label = LABELS - ellipsis_rank; label < LABELS; label++)
                add_label(sum, &x, label);
            at += 2;
        } else if (*at != ' ') {
            refuse(sum, "expected only letters and one \"...\" in each term");
        }
    }
    return x;
}

static term parse_operand(einsum *sum, const char *text, fus_ref value)
{
    fus_shape shape = fus_shape_of(sum->graph, value);
    term x = parse_term(sum, text, shape.rank - count_letters(text));
    x.value = value;
    const char *clash = x.rank == shape.rank ? NULL : "its rank";
    for (int axis = 0; !clash && axis < x.rank; axis++) {
        int label = x.labels[axis];
        if (sum->uses[label]++ == 0 || sum->extents[label] == 1)
            sum->extents[label] = shape.dims[axis];
        else if (shape.dims[axis] != 1 && shape.dims[axis] != sum->extents[label])
            clash = "the size of a label that came before";
    }
    fus_arena *arena = sum->graph->arena;
    if (clash)
        refuse(sum, fus_format(arena, "term \"%s\" has shape %s, which does not fit %s", text,
                               fus_shape_text(arena, &shape), clash));
    return x;
}

/* Without `text`, the output is the ellipsis and then the letters that were used once. */
static term parse_output(const einsum *sum, const char *text)
{
    int ellipsis_rank = 0;
    while (ellipsis_rank < FUS_MAX_RANK && sum->uses[LABELS - 1 - ellipsis_rank])
        ellipsis_rank++;
    term output = parse_term(sum, text ? text : "...", ellipsis_rank);
    for (int label = 0; !text && label < LETTERS; label++)
        if (sum->uses[label] == 1)
            add_label(sum, &output, label);

    for (int axis = 0; axis < output.rank; axis++)
        if (!sum->uses[output.labels[axis]])
            refuse(sum, "the output has a label that no input has");
    if (__builtin_popcountll(labels_of(&output)) != output.rank)
        refuse(sum, "the output repeats a label");
    return output;
}

static int axis_of(const term *x, int label)
{
    for (int axis = 0; axis < x->rank; axis++)
        if (x->labels[axis] == label)
            return axis;
    return -1;
}

static fus_shape shape_of(const einsum *sum, const term *x)
{
    fus_shape shape = {.rank = x->rank};
    for (int axis = 0; axis < x->rank; axis++)
        shape.dims[axis] = sum->extents[x->labels[axis]];
    return shape;
}

/* Broadcasts axes of size 1, and takes the diagonal of a repeated label. No label is dropped: the
 * labels decide the order of the sums, and one of size 1 may be a batch of one. */
static term with_distinct_labels(const einsum *sum, const term *x)
{
    fus_graph *graph = sum->graph;
    const fus_shape spread = shape_of(sum, x);
    int64_t strides[FUS_MAX_RANK];
    fus_dense_strides(&spread, strides);
    fus_view diagonal = {.source = {1, {fus_elements(&spread)}}};
    term distinct = {.value = fus_broadcast(graph, x->value, &spread)};
    for (int axis = 0; axis < x->rank; axis++) {
        if (axis_of(&distinct, x->labels[axis]) < 0)
            add_label(sum, &distinct, x->labels[axis]);
        int64_t *step = &diagonal.moves[axis_of(&distinct, x->labels[axis])].step;
        *step = fus_plus(*step, strides[axis]);
    }
    const fus_shape space = shape_of(sum, &distinct);
    if (distinct.rank < x->rank)
        distinct.value = fus_view_of(graph, distinct.value, &space, &diagonal, FUS_NO_REF);
    return distinct;
}

/* Adds to `to` those labels of `from` that are in the set, and returns the product of their sizes.
 */
static int64_t add_labels(const einsum *sum, term *to, const term *from, label_set set)
{
    int first = to->rank;
    for (int axis = 0; axis < from->rank; axis++)
        if (set & only(from->labels[axis]))
            add_label(sum, to, from->labels[axis]);
    fus_shape shape = shape_of(sum, to);
    return fus_volume(&shape, fus_axis_range(first, to->rank));
}

/* The value of x, summed over the labels that `order` lacks, with the rest in that order. */
static fus_ref arrange(const einsum *sum, const term *x, const term *order)
{
    int permutation[FUS_MAX_RANK] = {0};
    for (int axis = 0; axis < order->rank; axis++)
        permutation[axis] = axis_of(x, order->labels[axis]);
    fus_axes summed = 0;
    for (int axis = 0, next = order->rank; axis < x->rank; axis++) {
        if (axis_of(order, x->labels[axis]) < 0) {
            summed |= fus_bit(axis);
            permutation[next++] = axis;
        }
    }
    fus_ref value = x->value;
    if (summed)
        value = fus_sum(sum->graph, fus_widen(sum->graph, value), summed);
    return fus_transpose(sum->graph, value, permutation);
}

/* `needed` has the labels that later terms or the output use. */
static term multiply(const einsum *sum, const term *a, const term *b, label_set needed)
{
    fus_graph *graph = sum->graph;
    label_set shared = labels_of(a) & labels_of(b);
    term left = {0};
    int64_t batch = add_labels(sum, &left, a, shared & needed);
    term right = left;
    int64_t rows = add_labels(sum, &left, a, ~shared & needed);
    term product = left;
    int64_t depth = add_labels(sum, &left, a, shared & ~needed);
    add_labels(sum, &right, a, shared & ~needed);
    int64_t columns = add_labels(sum, &right, b, ~shared & needed);
    add_labels(sum, &product, b, ~shared & needed);

    fus_ref x = fus_reshape(graph, arrange(sum, a, &left), &(fus_shape){3, {batch, rows, depth}});
    fus_ref y =
        fus_reshape(graph, arrange(sum, b, &right), &(fus_shape){3, {batch, depth, columns}});
    if (depth == 1 || fus_type_of(graph, x) != fus_type_of(graph, y)) {
        x = fus_widen(graph, x);
        y = fus_widen(graph, y);
    }
    fus_shape shape = shape_of(sum, &product);
    const bool is_dot = !((labels_of(a) ^ labels_of(b)) & needed);
    if (depth != 1 && !is_dot)
        fus_apply_precision(graph, FUS_IN_MATRIX_PRODUCTS, &x, &y);
    fus_ref flat = (depth == 1 ? fus_mul : is_dot ? fus_dot_products : fus_contract)(graph, x, y);
    product.value = fus_reshape(graph, flat, &shape);
    return product;
}

static fus_ref evaluate(const einsum *sum, term *terms, uint32_t count, const term *output)
{
    label_set *needed = FUS_NEW(sum->graph->arena, label_set, count);
    label_set later = labels_of(output);
    for (uint32_t i = count; i-- > 0;) {
        terms[i] = with_distinct_labels(sum, &terms[i]);
        needed[i] = later;
        later |= labels_of(&terms[i]);
    }
    term product = terms[0];
    for (uint32_t i = 1; i < count; i++)
        product = multiply(sum, &product, &terms[i], needed[i]);

    fus_shape shape = shape_of(sum, output);
    return fus_reshape(sum->graph, arrange(sum, &product, output), &shape);
}

static fus_ref lower_einsum(fus_graph *graph, fus_lowering *node)
{
    const fus_attribute *equation = fus_attribute_of(node, "equation", FUS_HOLDS_TEXT);
    if (!equation)
        return FUS_NO_REF;
    einsum sum = {.graph = graph, .equation = equation->text};
    char *rest = fus_format(graph->arena, "%s", equation->text);
    char *arrow = strstr(rest, "->");
    if (arrow)
        *arrow = '\0';

    uint32_t count = node->call->inputs.count;
    term *terms = FUS_NEW(graph->arena, term, count);
    uint32_t parsed = 0;
    for (; rest && parsed < count; parsed++)
        terms[parsed] = parse_operand(&sum, strsep(&rest, ","), fus_operand(node, parsed));
    if (rest || parsed < count)
        refuse(&sum,
               fus_format(graph->arena, "expected a term for each of %" PRIu32 " inputs", count));
    term output = parse_output(&sum, arrow ? arrow + 2 : NULL);
    return fus_failed(graph) ? FUS_NO_REF : evaluate(&sum, terms, count, &output);
}

/* clang-format off */
const fus_operator fus_einsum_operators[] = {
    {"Einsum", 12, FUS_NUMBERS, FUS_SLOTS({"Inputs", FUS_T | FUS_VARIADIC}), .required = "equation",
     .lower = lower_einsum},
    {0},
};
/* clang-format on */
