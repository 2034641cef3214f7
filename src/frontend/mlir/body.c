/* The body of a loop nest.
 *
 * Where each accumulator is used once, by an associative operator whose result is yielded, the body
 * is converted once and its terms are folded. Any other recurrence must be taken in order, so it is
 * unrolled.
 */
#include "frontend/mlir/nest.h"

#include <string.h>

enum { MOST_UNROLLED_OPS = 4096 };

typedef struct {
    mlir_converter *converter;
    const mlir_nest *nest;
    const mlir_region *region;
    mlir_value *const *yielded;
    mlir_known *arguments;  /* The element of each operand. */
    bool starts_from_first; /* Whether an empty `outs` gives no starting value. */
} body;

static const char *combiner_name(const mlir_op *op)
{
    static const char *const names[][2] = {
        {"arith.addf", "add"},   {"arith.addi", "add"},       {"arith.mulf", "mul"},
        {"arith.muli", "mul"},   {"arith.andi", "and"},       {"arith.ori", "or"},
        {"arith.xori", "xor"},   {"arith.maximumf", "max"},   {"arith.minimumf", "min"},
        {"arith.maxsi", "max"},  {"arith.minsi", "min"},      {"arith.maxui", "umax"},
        {"arith.minui", "umin"}, {"arith.maxnumf", "maxnum"}, {"arith.minnumf", "minnum"},
    };
    for (int i = 0; op && op->operands.count == 2 && i < FUS_COUNT(names); i++)
        if (strcmp(op->name, names[i][0]) == 0)
            return names[i][1];
    return NULL;
}

/* What is combined into an output's accumulator at each step; NULL if it is not that simple. */
static const mlir_value *term_of(const body *self, uint32_t output)
{
    const mlir_value *accumulator = self->region->arguments.items[self->nest->input_count + output];
    const mlir_value *result = self->yielded[output];
    if (!combiner_name(result->producer) || result->use_count != 1 || accumulator->use_count != 1)
        return NULL;
    mlir_value *const *pair = result->producer->operands.items;
    return pair[0] == accumulator ? pair[1] : pair[1] == accumulator ? pair[0] : NULL;
}

static mlir_known known(const body *self, const mlir_value *value)
{
    return self->converter->known[value->index];
}

static void convert_once(const body *self, const mlir_known *arguments)
{
    mlir_converter *converter = self->converter;
    mlir_bind_arguments(converter, self->region, arguments, self->region->arguments.count);
    mlir_loops outer = converter->loops;
    converter->loops = self->nest->loops;
    mlir_convert_region(converter, self->region);
    converter->loops = outer;
}

/* The input that an output starts from, or NULL if it starts from `outs`. */
static const mlir_value *first_element(const body *self, uint32_t output)
{
    uint32_t slot = self->nest->input_count + output;
    if (!self->starts_from_first || !self->arguments[slot].is_empty)
        return NULL;
    return self->region->arguments.items[output];
}

static fus_value_id converted_input(const body *self, uint32_t output)
{
    return mlir_convert_to(self->converter, self->arguments[output].id,
                           self->yielded[output]->type.dtype, FUS_TYPE_FN_CAST_SIGNED);
}

/* The terms, with the first element in place of the first. */
static fus_value_id with_first_element(const body *self, uint32_t output, fus_value_id terms)
{
    mlir_converter *converter = self->converter;
    fus_value_id zero = mlir_index(converter, 0);
    fus_value_id sum = zero;
    FUS_EACH_BIT (loop, mlir_reduced_loops(self->nest, output))
        sum = MLIR_EMIT(converter, "hfusion.add", sum,
                        mlir_loop_index(converter, self->nest->loops, loop).id);
    fus_value_id is_first = MLIR_EMIT(converter, "hfusion.veq", sum, zero);
    return MLIR_EMIT(converter, "hfusion.select", is_first, converted_input(self, output), terms);
}

/* Whether summing this term is a matrix product: each factor has a loop of its own, and narrow
 * floats would not be rounded between the product and the sum. */
static bool is_contraction(const body *self, const mlir_value *term, fus_axes reduced)
{
    const char *name = combiner_name(term->producer);
    fus_dtype dtype = term->type.dtype;
    if (!name || strcmp(name, "mul") != 0 ||
        !(fus_is(dtype, FUS_INTEGER) || dtype == FUS_F32 || dtype == FUS_F64))
        return false;
    fus_axes left = known(self, term->producer->operands.items[0]).loops & ~reduced;
    fus_axes right = known(self, term->producer->operands.items[1]).loops & ~reduced;
    return (left & ~right) && (right & ~left);
}

static fus_value_id fold_output(const body *self, uint32_t output)
{
    const mlir_value *term = term_of(self, output);
    const mlir_value *first = first_element(self, output);
    mlir_folding fold = {combiner_name(self->yielded[output]->producer), known(self, term).id};
    if (!first)
        fold.start = self->arguments[self->nest->input_count + output].id;
    else if (first != term)
        fold.terms = with_first_element(self, output, fold.terms);
    if (!first && strcmp(fold.combiner, "add") == 0 &&
        is_contraction(self, term, mlir_reduced_loops(self->nest, output))) {
        fold.terms = known(self, term->producer->operands.items[0]).id;
        fold.factor = known(self, term->producer->operands.items[1]).id;
    }
    return mlir_fold(self->converter, self->nest, output, fold);
}

/* The combiners are converted too, which checks them; their nodes are dead. */
static void convert_folding(const body *self)
{
    convert_once(self, self->arguments);
    for (uint32_t i = 0; i < self->nest->output_count && !mlir_rejected(self->converter); i++) {
        fus_value_id result = known(self, self->yielded[i]).id;
        if (mlir_reduced_loops(self->nest, i))
            result = fold_output(self, i);
        else if (first_element(self, i))
            result = converted_input(self, i);
        mlir_write(self->converter, self->nest, i, result);
    }
}

/* How many steps the reduced loops take, by the declared types; -1 if they leave it open. */
static int64_t count_steps(const body *self, fus_axes loops)
{
    const mlir_nest *nest = self->nest;
    int64_t steps = 1;
    for (uint32_t i = 0; i < nest->input_count; i++) {
        const fus_shape *shape = &mlir_operand_type(self->converter, i)->shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            const mlir_affine *x = nest->maps[i].results.items[axis];
            if (x->kind != MLIR_VARIABLE || !fus_has_bit(loops, (int)x->value) ||
                shape->dims[axis] == FUS_UNKNOWN)
                continue;
            steps = fus_min(steps * fus_min(shape->dims[axis], INT32_MAX), INT32_MAX);
            loops ^= fus_bit((int)x->value);
        }
    }
    return loops ? -1 : steps;
}

static void take_step(const body *self, mlir_known *current, fus_axes loops, int64_t step)
{
    mlir_converter *converter = self->converter;
    body stepping = *self;
    mlir_nest nest = *self->nest;
    nest.loops.stepped = loops;
    nest.loops.step = step;
    stepping.nest = &nest;
    stepping.arguments = current;
    for (uint32_t i = 0; i < nest.input_count; i++)
        current[i].id = mlir_at_step(converter, nest.loops, self->arguments[i].id);
    convert_once(&stepping, current);
    for (uint32_t i = 0; i < nest.output_count; i++) {
        bool is_start = step == 0 && first_element(self, i);
        current[nest.input_count + i].id =
            is_start ? converted_input(&stepping, i) : known(self, self->yielded[i]).id;
    }
}

static void convert_unrolled(const body *self, fus_axes loops)
{
    mlir_converter *converter = self->converter;
    const mlir_nest *nest = self->nest;
    int64_t steps = count_steps(self, loops);
    for (uint32_t i = 0; i < nest->output_count; i++)
        steps = mlir_reduced_loops(nest, i) == loops ? steps : -1;
    if (steps < 0 || steps * self->region->ops.count > MOST_UNROLLED_OPS)
        mlir_reject(converter, FUS_UNSUPPORTED,
                    "its body is no sum, product, extreme or bitwise reduction, so it is unrolled; "
                    "Fusile supports that over the same static axes for all results, up to %d "
                    "operators in all",
                    MOST_UNROLLED_OPS);
    mlir_known *current = fus_copy(converter->arena, self->arguments,
                                   nest->input_count + nest->output_count, sizeof *current);
    for (int64_t step = 0; step < steps && !mlir_rejected(converter); step++)
        take_step(self, current, loops, step);
    for (uint32_t i = 0; i < nest->output_count; i++)
        mlir_write(converter, nest, i, current[nest->input_count + i].id);
}

static void check_types(const body *self)
{
    mlir_converter *converter = self->converter;
    const mlir_nest *nest = self->nest;
    const mlir_values *arguments = &self->region->arguments;
    for (uint32_t i = 0; i < nest->input_count + nest->output_count; i++) {
        mlir_type element = mlir_element_type(mlir_operand_type(converter, i));
        if (i < arguments->count)
            mlir_expect_type(converter, arguments->items[i]->name, &arguments->items[i]->type,
                             &element);
        if (i >= nest->input_count)
            mlir_expect_type(converter, "what it yields",
                             &self->yielded[i - nest->input_count]->type, &element);
    }
}

void mlir_convert_body(mlir_converter *converter, const mlir_nest *nest)
{
    const mlir_op *op = converter->frame.op;
    uint32_t count = nest->input_count + nest->output_count;
    body self = {converter,
                 nest,
                 op->region,
                 mlir_yielded(converter, op->region, nest->output_count),
                 FUS_NEW(converter->arena, mlir_known, count),
                 .starts_from_first = op->definition->role == MLIR_REDUCTION};
    if (!self.yielded)
        return;
    for (uint32_t i = 0; i < count; i++)
        self.arguments[i] = mlir_read(converter, nest, i);
    bool omits_outs = strcmp(op->name, "linalg.map") == 0 && op->region->arguments.count < count;
    mlir_bind_arguments(converter, op->region, self.arguments,
                        omits_outs ? nest->input_count : count);
    check_types(&self);
    if (mlir_rejected(converter))
        return;

    for (uint32_t i = 0; i < nest->output_count; i++) {
        fus_axes loops = mlir_reduced_loops(nest, i);
        if (loops && !term_of(&self, i)) {
            convert_unrolled(&self, loops);
            return;
        }
    }
    convert_folding(&self);
}
