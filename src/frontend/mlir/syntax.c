/* An operator's own syntax, which its definition spells as words with spaces between:
 *
 *   %  %*        one operand; any number of them, with commas between
 *   %second      one operand, which the generic form has in second place
 *   $name        an attribute's value
 *   name=        "name = value", for that attribute
 *   [name]       a list of integers and operands, kept as that attribute
 *   ?( ... )?    optional: present if its first word is
 *   @rule        text that the function of that name below reads
 *   =rule        no text: the function of that name works out the types of the results
 *
 * Any other word stands for itself. Before or after any word there may be {attributes}, or one in
 * the shorthand "name = <word>".
 */
#include "base/integer.h"
#include "frontend/mlir/dialect.h"
#include "frontend/mlir/parser.h"
#include "program/operator.h"

#include <string.h>

typedef struct {
    mlir_parser *parser;
    mlir_scanner *in;
    mlir_op *op;
    mlir_types results;
    uint32_t first_out;
    mlir_op *combiner; /* Of linalg's short forms. */
} reading;

static void add_result(reading *state, mlir_type type)
{
    FUS_PUSH(state->parser->arena, state->results, type);
}

static mlir_type operand_type(const reading *state, uint32_t index)
{
    const mlir_values *operands = &state->op->operands;
    return index < operands->count ? operands->items[index]->type : (mlir_type){FUS_F32};
}

/* Operands */

static void read_operand(reading *state)
{
    FUS_PUSH(state->parser->arena, state->op->operands, mlir_parse_operand(state->parser));
}

static void read_operands(reading *state)
{
    for (bool more = mlir_sees(state->in, "%"); more; more = mlir_accept(state->in, ","))
        read_operand(state);
}

static void read_second_operand(reading *state)
{
    read_operand(state);
    mlir_values *operands = &state->op->operands;
    mlir_value *last = operands->items[operands->count - 1];
    for (uint32_t i = operands->count - 1; i > 1; i--)
        operands->items[i] = operands->items[i - 1];
    operands->items[1] = last;
}

void mlir_parse_mixed_list(mlir_parser *parser, mlir_op *op, const char *name, const char *closer)
{
    mlir_scanner *in = parser->in;
    fus_arena *arena = parser->arena;
    mlir_attribute list = {MLIR_ARRAY};
    while (mlir_has_item(in, list.entries.count, closer)) {
        int64_t item = MLIR_DYNAMIC;
        if (mlir_sees(in, "%"))
            FUS_PUSH(arena, op->operands, mlir_parse_operand(parser));
        else if (mlir_accept(in, "-"))
            item = -mlir_natural(in, "an integer");
        else
            item = mlir_natural(in, "an integer or a value");
        FUS_PUSH(arena, list.entries,
                 (mlir_entry){.value = MLIR_KEEP(arena, mlir_attribute, {MLIR_INTEGER, item})});
    }
    mlir_add_attribute(parser, op, name, list);
}

static void read_subscripts(reading *state)
{
    mlir_add_attribute(
        state->parser, state->op, "map",
        (mlir_attribute){MLIR_MAP, .map = mlir_parse_subscripts(state->parser, state->op)});
}

/* "(%a : A, %b : B)" or "(%a, %b : A, B)". */
static void read_group(reading *state)
{
    mlir_scanner *in = state->in;
    mlir_expect(in, "(");
    while (mlir_sees(in, "%")) {
        uint32_t first = state->op->operands.count;
        read_operands(state);
        mlir_expect(in, ":");
        const char *at = in->at;
        mlir_types types = {0};
        do
            FUS_PUSH(state->parser->arena, types, mlir_parse_type(state->parser));
        while (mlir_accept(in, ",") && !mlir_sees(in, "%"));
        mlir_check_types(state->parser, at, state->op, first, types);
    }
    mlir_expect(in, ")");
}

static void read_ins(reading *state)
{
    if (mlir_accept(state->in, "ins"))
        read_group(state);
}

static void read_outs(reading *state)
{
    mlir_expect(state->in, "outs");
    state->first_out = state->op->operands.count;
    read_group(state);
    state->op->out_count = state->op->operands.count - state->first_out;
}

/* Types */

/* Reads the type of one operand. */
static mlir_type read_type_of(reading *state, uint32_t index)
{
    const char *at = state->in->at;
    mlir_type type = mlir_parse_type(state->parser);
    mlir_op prefix = *state->op;
    prefix.operands.count = (uint32_t)fus_min(index + 1, prefix.operands.count);
    mlir_check_types(state->parser, at, &prefix, index, (mlir_types){&type, 1, 1});
    return type;
}

static void read_first_type(reading *state)
{
    read_type_of(state, 0);
}

static void read_second_type(reading *state)
{
    read_type_of(state, 1);
}

static void read_types(reading *state)
{
    const char *at = state->in->at;
    mlir_check_types(state->parser, at, state->op, 0, mlir_parse_types(state->parser));
}

static void read_later_types(reading *state)
{
    const char *at = state->in->at;
    mlir_check_types(state->parser, at, state->op, 1, mlir_parse_types(state->parser));
}

/* "T", or "condition, T". */
static void read_select_types(reading *state)
{
    const char *start = state->in->at;
    mlir_parse_type(state->parser);
    if (!mlir_accept(state->in, ","))
        mlir_move(state->in, start);
    add_result(state, read_type_of(state, 1));
}

/* "T", or "U to T". */
static void read_last_type(reading *state)
{
    const mlir_type first = mlir_parse_type(state->parser);
    add_result(state, mlir_accept(state->in, "to") ? mlir_parse_type(state->parser) : first);
}

static void read_results(reading *state)
{
    state->results = mlir_parse_types(state->parser);
}

static void read_signature(reading *state)
{
    state->results = mlir_parse_signature(state->parser, state->op);
}

static void infer_first(reading *state)
{
    add_result(state, operand_type(state, 0));
}

static void infer_second(reading *state)
{
    add_result(state, operand_type(state, 1));
}

static void infer_element(reading *state)
{
    mlir_type tensor = operand_type(state, 0);
    add_result(state, mlir_element_type(&tensor));
}

static void infer_truth(reading *state)
{
    mlir_type type = operand_type(state, 0);
    add_result(state, (mlir_type){FUS_BOOL, type.shape, type.is_tensor});
}

static void infer_index(reading *state)
{
    add_result(state, (mlir_type){FUS_I64, .is_index = true});
}

static void infer_value(reading *state)
{
    mlir_type memref = operand_type(state, 0);
    if (state->results.count == 0)
        add_result(state, mlir_value_type(&memref));
}

/* Unless they were written. A memref is updated in place. */
static void infer_outs(reading *state)
{
    for (uint32_t i = state->results.count; i < state->op->out_count; i++)
        if (!operand_type(state, state->first_out + i).is_memref)
            add_result(state, operand_type(state, state->first_out + i));
}

/* Attributes and regions */

static void read_constant(reading *state)
{
    const char *at = state->in->at;
    const mlir_attribute *value = mlir_parse_attribute(state->parser);
    mlir_add_attribute(state->parser, state->op, "value", *value);
    if (value->type)
        add_result(state, *value->type);
    else
        mlir_fail_at(state->in, at, FUS_INVALID, "expected a number or dense<...>, and its type");
}

/* Flags that allow or describe an optimisation, and so can be left unused. */
static void read_flags(reading *state)
{
    while (mlir_accept(state->in, "fastmath") || mlir_accept(state->in, "overflow"))
        mlir_skip_brackets(state->in);
}

/* Unlike other values, the words true and false are no numbers here. */
static void read_word_as(reading *state, const char *name)
{
    mlir_attribute word = {MLIR_TEXT, .text = mlir_word_or_string(state->in, name)};
    mlir_add_attribute(state->parser, state->op, name, word);
}

static void read_predicate(reading *state)
{
    read_word_as(state, "predicate");
}

static void read_rounding(reading *state)
{
    if (mlir_sees_word(state->in) && !mlir_sees(state->in, "fastmath"))
        read_word_as(state, "roundingmode");
}

static void read_dictionary(reading *state)
{
    if (!mlir_sees(state->in, "#")) {
        mlir_parse_dictionary(state->parser, &state->op->attributes);
        return;
    }
    const char *at = state->in->at;
    const mlir_attribute *alias = mlir_parse_attribute(state->parser);
    if (alias->kind != MLIR_DICTIONARY)
        mlir_fail_at(state->in, at, FUS_INVALID, "expected a dictionary of attributes");
    for (uint32_t i = 0; i < alias->entries.count && !mlir_failed(state->in); i++)
        FUS_PUSH(state->parser->arena, state->op->attributes, alias->entries.items[i]);
}

/* "{ arith.addf }" */
static void read_combiner(reading *state)
{
    mlir_scanner *in = state->in;
    if (!mlir_accept(in, "{"))
        return;
    mlir_op *op = state->combiner = FUS_NEW(state->parser->arena, mlir_op, 1);
    op->at = in->at;
    op->name = mlir_word(in, "an operator");
    op->definition = mlir_look_up(state->parser, op->name, op->at);
    if (mlir_sees(in, "{"))
        mlir_parse_dictionary(state->parser, &op->attributes);
    mlir_expect(in, "}");
}

/* The region that a short form stands for. A reduction's combiner takes the accumulator first. */
static const mlir_region *combiner_region(reading *state)
{
    fus_arena *arena = state->parser->arena;
    mlir_region *region = FUS_NEW(arena, mlir_region, 1);
    mlir_op *combiner = state->combiner;
    bool accumulates = state->op->definition->role == MLIR_REDUCTION;
    uint32_t count = state->first_out + accumulates;
    for (uint32_t i = 0; i < count; i++) {
        mlir_type type = operand_type(state, i);
        mlir_value *argument = mlir_new_value(state->parser, "%in", mlir_element_type(&type));
        argument->use_count = 1;
        FUS_PUSH(arena, region->arguments, argument);
    }
    for (uint32_t i = 0; i < count; i++)
        FUS_PUSH(arena, combiner->operands,
                 region->arguments.items[(i + count - accumulates) % count]);

    mlir_type out = operand_type(state, state->first_out);
    mlir_value *result = mlir_new_value(state->parser, "", mlir_element_type(&out));
    result->producer = combiner;
    result->use_count = 1;
    FUS_PUSH(arena, combiner->results, result);
    mlir_op yield = {"linalg.yield", combiner->at, mlir_find_definition("linalg.yield"),
                     .operands = combiner->results};
    FUS_PUSH(arena, region->ops, combiner);
    FUS_PUSH(arena, region->ops, MLIR_KEEP(arena, mlir_op, yield));
    return region;
}

static void read_region(reading *state)
{
    state->op->region = state->combiner ? combiner_region(state) : mlir_parse_region(state->parser);
}

/* The notation */

static const struct {
    const char *word;
    void (*follow)(reading *state);
} rules[] = {
    {"%", read_operand},
    {"%*", read_operands},
    {"%second", read_second_operand},
    {"@group", read_group},
    {"@ins", read_ins},
    {"@outs", read_outs},
    {"@first_type", read_first_type},
    {"@second_type", read_second_type},
    {"@types", read_types},
    {"@later_types", read_later_types},
    {"@bare_region", read_region},
    {"@select_types", read_select_types},
    {"@results", read_results},
    {"@signature", read_signature},
    {"@constant", read_constant},
    {"@flags", read_flags},
    {"@predicate", read_predicate},
    {"@rounding", read_rounding},
    {"@dictionary", read_dictionary},
    {"@combiner", read_combiner},
    {"@region", read_region},
    {"@subscripts", read_subscripts},
    {"@last_type", read_last_type},
    {"=first", infer_first},
    {"=second", infer_second},
    {"=element", infer_element},
    {"=truth", infer_truth},
    {"=index", infer_index},
    {"=value", infer_value},
    {"=outs", infer_outs},
};

static bool is_keyword(const char *word)
{
    return word[1] && word[strlen(word) - 1] == '=';
}

static const char *without_last(const reading *state, const char *word)
{
    return fus_format(state->parser->arena, "%.*s", (int)strlen(word) - 1, word);
}

static void read_assignment(reading *state, const char *name)
{
    mlir_expect(state->in, "=");
    mlir_add_attribute(state->parser, state->op, name,
                       *mlir_parse_untyped_attribute(state->parser));
}

static void follow_word(reading *state, const char *word)
{
    for (int i = 0; i < FUS_COUNT(rules); i++)
        if (strcmp(rules[i].word, word) == 0) {
            rules[i].follow(state);
            return;
        }
    if (word[0] == '$') {
        mlir_add_attribute(state->parser, state->op, word + 1,
                           *mlir_parse_untyped_attribute(state->parser));
    } else if (word[0] == '[' && word[1]) {
        mlir_expect(state->in, "[");
        mlir_parse_mixed_list(state->parser, state->op, without_last(state, word + 1), "]");
    } else if (is_keyword(word)) {
        const char *name = without_last(state, word);
        mlir_expect(state->in, name);
        read_assignment(state, name);
    } else {
        mlir_expect(state->in, word);
    }
}

static bool sees_shorthand(const mlir_scanner *in)
{
    mlir_scanner ahead = *in;
    if (!mlir_sees_word(&ahead))
        return false;
    mlir_skip_one(&ahead);
    return mlir_accept(&ahead, "=") && mlir_sees(&ahead, "<");
}

static void read_attributes(reading *state)
{
    for (;;) {
        if (mlir_sees_dictionary(state->parser))
            mlir_parse_dictionary(state->parser, &state->op->attributes);
        else if (sees_shorthand(state->in))
            read_assignment(state, mlir_word(state->in, "a name"));
        else
            return;
    }
}

mlir_types mlir_parse_syntax(mlir_parser *parser, mlir_op *op)
{
    static const struct {
        const char *name;
        mlir_types (*parse)(mlir_parser *parser, mlir_op *op);
    } irregular[] = {{"scf.for", mlir_parse_for},
                     {"scf.if", mlir_parse_if},
                     {"scf.while", mlir_parse_while},
                     {"scf.forall", mlir_parse_forall}};
    for (int i = 0; i < FUS_COUNT(irregular); i++)
        if (strcmp(op->name, irregular[i].name) == 0)
            return irregular[i].parse(parser, op);

    reading state = {parser, parser->in, op};
    char *rest = fus_format(parser->arena, "%s", op->definition->syntax);
    while (rest && *rest && !mlir_failed(state.in)) {
        const char *word = strsep(&rest, " ");
        if (fus_word_position("@combiner @dictionary @bare_region", word) < 0)
            read_attributes(&state);
        if (strcmp(word, "?(") == 0) {
            word = strsep(&rest, " ");
            if (!mlir_sees(state.in, is_keyword(word) ? without_last(&state, word) : word))
                while (strcmp(word, ")?") != 0)
                    word = strsep(&rest, " ");
        }
        if (strcmp(word, ")?") != 0)
            follow_word(&state, word);
    }
    read_attributes(&state);
    return state.results;
}
