/* The body of a loop nest.
 *
 * Where each accumulator is used once, by an associative operator whose result is yielded, the body
 * is converted once and its terms are folded. Where the accumulators are scans, as in an argmax, it
 * is converted once on those: see recurrence.h. Any other recurrence must be taken in order, so it
 * is unrolled.
 */
#include "frontend/mlir/recurrence.h"
#include "program/operator.h"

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

/* What is combined into an output's accumulator at each step; NULL if it is not that simple. */
static const mlir_value *term_of(const body *self, uint32_t output)
{
    const mlir_value *accumulator = self->region->arguments.items[self->nest->input_count + output];
    const mlir_value *result = self->yielded[output];
    const mlir_update update = mlir_update_of(accumulator, result->producer);
    return update.combiner && result->use_count == 1 && accumulator->use_count == 1 ? update.term
                                                                                    : NULL;
}

static mlir_known known(const body *self, const mlir_value *value)
{
    return self->converter->known[value->index];
}

static void convert_once(const body *self, const mlir_known *arguments)
{
    mlir_bind_arguments(self->converter, self->region, arguments, self->region->arguments.count);
    mlir_convert_region(self->converter, self->region, self->nest->loops);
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
    const char *name = mlir_combiner_name(term->producer);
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
    mlir_folding fold = {mlir_combiner_name(self->yielded[output]->producer), known(self, term).id};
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

/* Scanning */

/* What an accumulator is made from. */
typedef struct {
    fus_value_id terms, start;
} series;

static series series_of(const body *self, uint32_t output, const mlir_update *update)
{
    series made = {known(self, update->term).id,
                   self->arguments[self->nest->input_count + output].id};
    mlir_loops at_start = self->nest->loops;
    at_start.stepped = mlir_reduced_loops(self->nest, output);
    if (first_element(self, output))
        made.start = mlir_at_step(self->converter, at_start, made.terms);
    return made;
}

static fus_value_id unless_nan(mlir_converter *converter, fus_value_id start, fus_value_id x)
{
    fus_value_id is_nan = MLIR_EMIT(converter, "hfusion.cmpf", start, start);
    mlir_with_text(converter, "predicate", "uno");
    return MLIR_EMIT(converter, "hfusion.select", is_nan, start, x);
}

/* What the body finds in an accumulator. The tie counts only the terms whose key is the best: that
 * is wrong until the first of them, which is taken in any case. */
static fus_value_id running(const body *self, const mlir_recurrence *recurrence, const series *all,
                            uint32_t output)
{
    mlir_converter *converter = self->converter;
    const mlir_update *update = &recurrence->updates[output];
    series key = {0};
    fus_value_id best = MLIR_NO_VALUE;
    if (update == recurrence->tie) {
        key = all[recurrence->key - recurrence->updates];
        best = mlir_fold(converter, self->nest, output,
                         (mlir_folding){recurrence->key->combiner, key.terms, key.start});
        best = recurrence->keeps_nan_start ? unless_nan(converter, key.start, best) : best;
    }
    fus_value_id x = MLIR_EMIT(converter, "mlir.running", self->nest->loops.space,
                               all[output].terms, all[output].start, key.terms, key.start, best);
    mlir_with_axes(converter, mlir_reduced_loops(self->nest, output));
    mlir_with_text(converter, "combiner", update->combiner);
    bool keeps_nan = update == recurrence->key && recurrence->keeps_nan_start;
    return keeps_nan ? unless_nan(converter, all[output].start, x) : x;
}

static fus_value_id final_value(const body *self, const mlir_update *update, series made,
                                uint32_t output)
{
    mlir_converter *converter = self->converter;
    if (!update->condition)
        return mlir_fold(converter, self->nest, output,
                         (mlir_folding){update->combiner, made.terms, made.start});
    fus_value_id is_taken = known(self, update->condition).id;
    if (update->is_kept_if_true)
        is_taken = MLIR_EMIT(converter, "Not", is_taken);
    fus_value_id last = MLIR_EMIT(converter, "mlir.last", self->nest->loops.space, made.terms,
                                  made.start, is_taken);
    mlir_with_axes(converter, mlir_reduced_loops(self->nest, output));
    return last;
}

/* The body is converted twice: for its terms, and then for its conditions. */
static void convert_scanning(const body *self, const mlir_recurrence *recurrence)
{
    mlir_converter *converter = self->converter;
    const mlir_nest *nest = self->nest;
    convert_once(self, self->arguments);
    series *all = FUS_NEW(converter->arena, series, nest->output_count);
    for (uint32_t i = 0; i < nest->output_count; i++)
        all[i] = series_of(self, i, &recurrence->updates[i]);

    mlir_known *held = fus_copy(converter->arena, self->arguments,
                                nest->input_count + nest->output_count, sizeof *held);
    for (uint32_t i = 0; i < nest->output_count; i++)
        if (recurrence->updates[i].combiner)
            held[nest->input_count + i].id = running(self, recurrence, all, i);
    convert_once(self, held);
    for (uint32_t i = 0; i < nest->output_count; i++)
        mlir_write(converter, nest, i, final_value(self, &recurrence->updates[i], all[i], i));
}

static bool can_scan(const body *self, fus_axes loops, mlir_recurrence *recurrence)
{
    uint32_t count = self->nest->output_count;
    if (!mlir_find_recurrence(self->converter, self->region, self->yielded, count, recurrence))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        const mlir_update *update = &recurrence->updates[i];
        /* A first element is both the start and a term, so meeting it twice must do no harm. */
        const mlir_value *first = first_element(self, i);
        bool counts_twice =
            !update->condition && fus_word_position("add mul xor", update->combiner) >= 0;
        if (mlir_reduced_loops(self->nest, i) != loops ||
            (first && (first != update->term || counts_twice)))
            return false;
    }
    return true;
}

/* Unrolling */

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
                    "its body is no sum, product, extreme, argmax or bitwise reduction, so it is "
                    "unrolled; "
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
            mlir_recurrence recurrence;
            if (can_scan(&self, loops, &recurrence))
                convert_scanning(&self, &recurrence);
            else
                convert_unrolled(&self, loops);
            return;
        }
    }
    convert_folding(&self);
}
