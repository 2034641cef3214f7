#include "frontend/mlir/recurrence.h"

#include <string.h>

const char *mlir_combiner_name(const mlir_op *op)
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

static bool is_op(const mlir_op *op, const char *name, uint32_t operand_count)
{
    return op && strcmp(op->name, name) == 0 && op->operands.count == operand_count;
}

mlir_update mlir_update_of(const mlir_value *accumulator, const mlir_op *op)
{
    mlir_update update = {accumulator, .combiner = mlir_combiner_name(op)};
    bool is_picked = is_op(op, "arith.select", 3);
    if (!update.combiner && !is_picked)
        return update;
    mlir_value *const *pair = op->operands.items + is_picked;
    update.term = pair[0] == accumulator ? pair[1] : pair[1] == accumulator ? pair[0] : NULL;
    update.condition = is_picked ? op->operands.items[0] : NULL;
    update.is_kept_if_true = pair[0] == accumulator;
    return update;
}

/* For each value of the module, whether it depends on an accumulator, or on a picked one. */
static const bool *find_dependents(mlir_converter *converter, const mlir_region *region,
                                   const mlir_update *updates, uint32_t count, bool only_picked)
{
    bool *depends = FUS_NEW(converter->arena, bool, converter->module->value_count);
    for (uint32_t i = 0; i < count; i++)
        depends[updates[i].accumulator->index] = !only_picked || updates[i].condition;
    for (uint32_t i = 0; i < region->ops.count; i++) {
        const mlir_op *op = region->ops.items[i];
        bool is_dependent = op->region != NULL; /* It may read anything. */
        for (uint32_t a = 0; a < op->operands.count; a++)
            is_dependent |= depends[op->operands.items[a]->index];
        for (uint32_t r = 0; r < op->results.count; r++)
            depends[op->results.items[r]->index] = is_dependent;
    }
    return depends;
}

/* Tables of truth. There is a bit for each way in which the key's term may stand to its
 * accumulator, and within that for each way in which the tie's may. */

enum { EQUAL, GREATER, LESS, TERM_IS_NAN, HELD_IS_NAN, BOTH_ARE_NAN, KEY_CASES };
enum { TIE_CASES = 3, ALWAYS = (1 << TIE_CASES) - 1, UNKNOWN = 1 << (KEY_CASES * TIE_CASES) };

typedef struct {
    const mlir_update *key, *tie;
    uint32_t *truths;       /* For each value of the module, the complement of its table. */
    unsigned signedness[2]; /* Of the comparisons of each: MLIR_SIGNED, MLIR_UNSIGNED or both. */
} tabulation;

static unsigned outcome_of(int relation, bool is_term_first, bool is_term_second)
{
    bool is_nan[2] = {relation == HELD_IS_NAN, relation == TERM_IS_NAN};
    if (relation == BOTH_ARE_NAN || is_nan[is_term_first] || is_nan[is_term_second])
        return MLIR_IF_UNORDERED;
    if (relation == EQUAL || is_term_first == is_term_second)
        return MLIR_IF_EQUAL;
    return (relation == GREATER) == is_term_first ? MLIR_IF_GREATER : MLIR_IF_LESS;
}

static bool compares(const mlir_op *op, const mlir_update *update)
{
    for (uint32_t a = 0; update && a < 2; a++)
        if (op->operands.items[a] != update->term && op->operands.items[a] != update->accumulator)
            return false;
    return update != NULL;
}

static uint32_t tabulate_comparison(tabulation *table, const mlir_op *op)
{
    bool is_tie = compares(op, table->tie);
    const mlir_update *update = is_tie ? table->tie : table->key;
    if (!compares(op, update))
        return UNKNOWN;
    unsigned predicate = mlir_predicate_of(op);
    table->signedness[is_tie] |= predicate & (MLIR_SIGNED | MLIR_UNSIGNED);
    uint32_t truth = 0;
    for (int i = 0; i < KEY_CASES * TIE_CASES; i++)
        if (predicate & outcome_of(is_tie ? i % TIE_CASES : i / TIE_CASES,
                                   op->operands.items[0] == update->term,
                                   op->operands.items[1] == update->term))
            truth |= fus_bit(i);
    return truth;
}

static uint32_t truth_of(const tabulation *table, const mlir_value *value)
{
    if (!is_op(value->producer, "arith.constant", 0))
        return ~table->truths[value->index];
    const mlir_attribute *constant = mlir_find_entry(&value->producer->attributes, "value");
    if (!constant || constant->kind != MLIR_INTEGER)
        return UNKNOWN;
    return constant->integer ? UNKNOWN - 1 : 0;
}

static uint32_t tabulate(tabulation *table, const mlir_op *op)
{
    if (is_op(op, "arith.cmpf", 2) || is_op(op, "arith.cmpi", 2))
        return tabulate_comparison(table, op);
    uint32_t x[3] = {0};
    for (uint32_t a = 0; a < op->operands.count && a < 3; a++)
        x[a] = truth_of(table, op->operands.items[a]);
    if ((x[0] | x[1] | x[2]) & UNKNOWN)
        return UNKNOWN;
    if (is_op(op, "arith.andi", 2))
        return x[0] & x[1];
    if (is_op(op, "arith.ori", 2))
        return x[0] | x[1];
    if (is_op(op, "arith.xori", 2))
        return x[0] ^ x[1];
    return is_op(op, "arith.select", 3) ? (x[0] & x[1]) | (~x[0] & x[2]) : UNKNOWN;
}

/* Of a table, the cases of the tie in which the term is taken. */
static unsigned taken(uint32_t truth, int relation)
{
    return truth >> (relation * TIE_CASES) & ALWAYS;
}

/* 1 for a maximum, -1 for a minimum, and 0 if the tie's order makes no difference. */
static int tie_direction(unsigned cases)
{
    return fus_has_bit(cases, GREATER) - fus_has_bit(cases, LESS);
}

static bool is_ordered_by(unsigned cases, int direction)
{
    return cases == 0 || cases == ALWAYS || (direction && tie_direction(cases) == direction);
}

static const char *extreme_name(bool is_maximum, bool is_unsigned, bool skips_nan)
{
    static const char *const names[] = {"min", "max", "umin", "umax", "minnum", "maxnum"};
    return names[(is_unsigned ? 2 : skips_nan ? 4 : 0) + is_maximum];
}

/* Names the combiners of the key and the tie, if the table is that of running extremes. */
static bool read_table(const tabulation *table, uint32_t truth, mlir_recurrence *found)
{
    bool is_float = fus_is(found->key->term->type.dtype, FUS_FLOAT);
    bool is_maximum = taken(truth, GREATER) == ALWAYS;
    int direction = tie_direction(taken(truth, EQUAL));
    if (taken(truth, is_maximum ? GREATER : LESS) != ALWAYS ||
        taken(truth, is_maximum ? LESS : GREATER) != 0 ||
        !is_ordered_by(taken(truth, EQUAL), direction))
        return false;
    unsigned takes_nan = taken(truth, TERM_IS_NAN), leaves_nan = taken(truth, HELD_IS_NAN);
    if (is_float &&
        (!is_ordered_by(takes_nan, 0) || !is_ordered_by(leaves_nan, 0) ||
         (takes_nan && leaves_nan) || !is_ordered_by(taken(truth, BOTH_ARE_NAN), direction)))
        return false;
    found->keeps_nan_start = is_float && !takes_nan && !leaves_nan;
    found->key->combiner =
        extreme_name(is_maximum, table->signedness[0] == MLIR_UNSIGNED, is_float && !takes_nan);
    if (found->tie)
        found->tie->combiner =
            extreme_name(direction > 0, table->signedness[1] == MLIR_UNSIGNED, false);
    return true;
}

static bool finds_extremes(mlir_converter *converter, const mlir_region *region, mlir_update *key,
                           mlir_update *tie, mlir_recurrence *found)
{
    if (!key || (tie && (fus_is(tie->term->type.dtype, FUS_FLOAT) || tie->term == key->term)))
        return false;
    tabulation table = {key, tie,
                        FUS_NEW(converter->arena, uint32_t, converter->module->value_count)};
    for (uint32_t i = 0; i < region->ops.count; i++) {
        const mlir_op *op = region->ops.items[i];
        if (op->results.count == 1 && op->results.items[0]->type.dtype == FUS_BOOL)
            table.truths[op->results.items[0]->index] = ~tabulate(&table, op);
    }
    uint32_t truth = truth_of(&table, key->condition);
    const unsigned mixed = MLIR_SIGNED | MLIR_UNSIGNED;
    if (truth & UNKNOWN || table.signedness[0] == mixed || table.signedness[1] == mixed)
        return false;
    found->key = key;
    found->tie = tie;
    return read_table(&table, key->is_kept_if_true ? ~truth : truth, found);
}

/* All that is picked must go with the key. */
static bool picks_extremes(mlir_converter *converter, const mlir_region *region, uint32_t count,
                           mlir_recurrence *found)
{
    mlir_update *compared[2] = {0};
    const mlir_update *first = NULL;
    for (mlir_update *update = found->updates; update < found->updates + count; update++) {
        if (!update->condition)
            continue;
        first = first ? first : update;
        if (update->condition != first->condition ||
            update->is_kept_if_true != first->is_kept_if_true)
            return false;
        if (update->accumulator->use_count > 1 && !compared[1])
            compared[compared[0] != NULL] = update;
    }
    return finds_extremes(converter, region, compared[0], compared[1], found) ||
           finds_extremes(converter, region, compared[1], compared[0], found);
}

bool mlir_find_recurrence(mlir_converter *converter, const mlir_region *region,
                          mlir_value *const *yielded, uint32_t count, mlir_recurrence *found)
{
    mlir_update *updates = FUS_NEW(converter->arena, mlir_update, count);
    *found = (mlir_recurrence){updates};
    mlir_value *const *accumulators = region->arguments.items + region->arguments.count - count;
    for (uint32_t i = 0; i < count; i++)
        updates[i] = mlir_update_of(accumulators[i], yielded[i]->producer);

    const bool *reads_any = find_dependents(converter, region, updates, count, false);
    const bool *reads_picked = find_dependents(converter, region, updates, count, true);
    bool compares_picked = false;
    for (uint32_t i = 0; i < count; i++) {
        if (!updates[i].term || reads_any[updates[i].term->index])
            return false;
        compares_picked |= updates[i].condition && reads_picked[updates[i].condition->index];
    }
    return !compares_picked || picks_extremes(converter, region, count, found);
}
