#include "target/ascend/print.h"

#include "base/integer.h"
#include "target/ascend/lanes.h"

#include <inttypes.h>
#include <string.h>

/* Scalars */

static const char *nested_text(const ascend_program *program, ascend_scalar scalar, int tightness,
                               fus_arena *arena)
{
    static const struct {
        const char *sign;
        int tightness;
    } forms[] = {[ASCEND_SAME] = {"==", 1},     [ASCEND_PLUS] = {"+", 2},
                 [ASCEND_MINUS] = {"-", 2},     [ASCEND_TIMES] = {"*", 3},
                 [ASCEND_OVER] = {"/", 3},      [ASCEND_MODULO] = {"%", 3},
                 [ASCEND_LEAST] = {"least", 0}, [ASCEND_GREATEST] = {"greatest", 0}};
    const ascend_expression *expression = ascend_expression_of(program, scalar);
    if (expression->form == ASCEND_VARIABLE)
        return expression->name;
    if (expression->form == ASCEND_NUMBER)
        return expression->value == INT64_MIN ? "INT64_MIN"
                                              : fus_format(arena, "%" PRId64, expression->value);
    const int own = forms[expression->form].tightness;
    const char *left = nested_text(program, expression->left, own, arena);
    const char *right = nested_text(program, expression->right, own ? own + 1 : 0, arena);
    if (own == 0)
        return fus_format(arena, "%s(%s, %s)", forms[expression->form].sign, left, right);
    return fus_format(arena, own < tightness ? "(%s %s %s)" : "%s %s %s", left,
                      forms[expression->form].sign, right);
}

const char *ascend_scalar_text(const ascend_program *program, ascend_scalar scalar,
                               fus_arena *arena)
{
    return nested_text(program, scalar, 0, arena);
}

/* Signatures */

ascend_signature ascend_signature_of(const ascend_program *program, fus_arena *arena)
{
    ascend_signature signature = {0};
    for (uint32_t a = 0; a < program->arguments.count; a++)
        FUS_PUSH(arena, signature,
                 (ascend_formal){ASCEND_POINTER, program->arguments.items[a].name, a, 0});
    for (uint32_t e = 0, count = 0; e < program->expressions.count; e++) {
        const ascend_expression *datum = &program->expressions.items[e];
        if (datum->is_parameter)
            FUS_PUSH(arena, signature,
                     (ascend_formal){ASCEND_DATUM, datum->name, count++, datum->value});
    }
    if (program->is_mixed)
        FUS_PUSH(arena, signature,
                 (ascend_formal){.kind = ASCEND_SWITCHBOARD, .name = "switchboard"});
    FUS_PUSH(arena, signature, (ascend_formal){.kind = ASCEND_BLOCKS, .name = "blocks"});
    return signature;
}

void ascend_print_declaration(const ascend_program *program, const char *name, fus_writer *writer)
{
    const ascend_signature signature = ascend_signature_of(program, writer->arena);
    fus_write(writer, "__global__ AICORE void %s(", name);
    for (uint32_t f = 0; f < signature.count; f++)
        fus_write(writer, "%s%s%s%s", f ? "," : "", f % 4 ? " " : "\n    ",
                  signature.items[f].kind == ASCEND_POINTER ? "__gm__ uint8_t *" : "int64_t ",
                  signature.items[f].name);
    fus_write(writer, ")");
}

/* Operands */

/* A C++ object for an operand. It serves until a variable changes or its scope ends. */
typedef struct {
    const char *description, *name;
} object;

typedef struct {
    const ascend_program *program;
    fus_writer *writer;
    fus_arena *arena;
    FUS_LIST(object) objects;
    uint32_t object_count; /* Ever declared. */
    bool *is_declared;     /* By variable. */
} printer;

static const char *text_of(const printer *p, ascend_scalar scalar)
{
    return ascend_scalar_text(p->program, scalar, p->arena);
}

static const char *type_name(const printer *p, fus_dtype dtype)
{
    static const char *const floats[] = {[FUS_F16] = "half",
                                         [FUS_BF16] = "bfloat16_t",
                                         [FUS_F32] = "float",
                                         [FUS_F8E4M3FN] = "float8_e4m3_t",
                                         [FUS_F8E5M2] = "float8_e5m2_t",
                                         [FUS_HIF8] = "hifloat8_t"};
    if (fus_is(dtype, FUS_FLOAT))
        return floats[dtype];
    return fus_format(p->arena, "%s_t", fus_dtype_name(dtype == FUS_BOOL ? FUS_U8 : dtype));
}

static const char *address_text(const printer *p, const ascend_operand *operand)
{
    const ascend_tile *tile = ascend_tile_of(p->program, operand);
    fus_writer address = {.arena = p->arena};
    fus_write(&address, "%" PRId64, tile->offset);
    if (tile->slot.index)
        fus_write(&address, " + %s * %" PRId64, text_of(p, tile->slot), tile->slot_bytes);
    if (operand->first_row.index)
        fus_write(&address, " + (%s) * %" PRId64, text_of(p, operand->first_row), tile->row_bytes);
    return fus_text(&address);
}

static const char *declare_tile(printer *p, const ascend_operand *operand)
{
    static const char *const kinds[] = {"Vec", NULL, "Left", "Right", "Acc", "Bias", "Scaling"};
    static const char *const kinds_in_l1[] = {"MatRow", "Mat", "MatDown", "Mat"};
    const ascend_tile *tile = ascend_tile_of(p->program, operand);
    const char *type =
        fus_format(p->arena, "%s<%s, %" PRId64 ", %" PRId64 ">",
                   tile->memory == ASCEND_L1 ? kinds_in_l1[tile->layout] : kinds[tile->memory],
                   type_name(p, operand->dtype), ascend_row_capacity(p->program, operand),
                   ascend_row_bytes(p->program, operand) / (int64_t)fus_dtype_size(operand->dtype));
    const char *extents =
        fus_format(p->arena, "%s, %s", text_of(p, operand->rows), text_of(p, operand->columns));
    const char *address = address_text(p, operand);
    const char *description = fus_format(p->arena, "%s %s %s", type, extents, address);
    for (uint32_t i = 0; i < p->objects.count; i++)
        if (strcmp(p->objects.items[i].description, description) == 0)
            return p->objects.items[i].name;
    const char *name = fus_format(p->arena, "t%" PRIu32, p->object_count++);
    FUS_PUSH(p->arena, p->objects, (object){description, name});
    fus_line(p->writer, "%s %s(%s); TASSIGN(%s, %s);", type, name, extents, name, address);
    return name;
}

static const char *declare_global(printer *p, const ascend_instruction *transfer)
{
    const ascend_operand *operand = ascend_main_operand(transfer);
    const ascend_argument *argument = &p->program->arguments.items[transfer->global.argument];
    const bool goes_down = ascend_tile_of(p->program, operand)->layout == ASCEND_BOXES_DOWN;
    const char *type = type_name(p, argument->dtype);
    const char *name = fus_format(p->arena, "g%" PRIu32, p->object_count++);
    fus_line(p->writer, "Global%s<%s> %s((__gm__ %s *)%s + (%s),", goes_down ? "Down" : "", type,
             name, type, argument->name, text_of(p, transfer->global.offset));
    const bool gathers = transfer->op == ASCEND_GATHER;
    fus_line(p->writer, "    Extents(%s, %s), %sStride(%s));",
             text_of(p, gathers ? transfer->global.limit : operand->rows),
             gathers && transfer->mode != ASCEND_WHOLE_ROWS ? "1" : text_of(p, operand->columns),
             goes_down ? "Column" : "Row", text_of(p, transfer->global.stride));
    return name;
}

static const char *typed_scalar(const printer *p, const ascend_instruction *instruction)
{
    const fus_dtype dtype = instruction->result.dtype;
    if (dtype != FUS_F32)
        return fus_format(p->arena, "%s(%s)", type_name(p, dtype), text_of(p, instruction->value));
    const int64_t bits = ascend_expression_of(p->program, instruction->value)->value;
    const char *digits = fus_format(p->arena, "%.9g", (double)ascend_float_of((uint64_t)bits));
    return fus_format(p->arena, "%s%sf", digits, strpbrk(digits, ".e") ? "" : ".0");
}

/* Instructions */

static const char *store_name(const printer *p, const ascend_instruction *store, const char *global,
                              const char *tile)
{
    const char *relu = store->mode == ASCEND_RELU ? "NormalRelu" : "NoRelu";
    if (store->sources[1].tile)
        return fus_format(p->arena, "store_scaled<ReluPreMode::%s>", relu);
    if (store->mode != ASCEND_RELU)
        return ascend_op_name(ASCEND_STORE);
    return fus_format(p->arena,
                      "%s<decltype(%s), decltype(%s), AtomicType::AtomicNone, ReluPreMode::%s>",
                      ascend_op_name(ASCEND_STORE), tile, global, relu);
}

static const char *work_name(const printer *p, const ascend_instruction *work)
{
    static const char *const precise[ASCEND_SET_FLAG] = {
        [ASCEND_DIV] = "Div", [ASCEND_EXP] = "Exp", [ASCEND_LOG] = "Log", [ASCEND_SQRT] = "Sqrt"};
    const char *stem = ascend_op_name(work->op);
    if (work->op == ASCEND_GATHER)
        return work->mode == ASCEND_WHOLE_ROWS ? "gather<Coalesce::Row>" : "gather<Coalesce::Elem>";
    if (precise[work->op] && work->result.dtype == FUS_F32)
        return fus_format(p->arena, "%s<%sAlgorithm::HIGH_PRECISION>", stem, precise[work->op]);
    if (work->op == ASCEND_MATMUL && work->sources[2].tile)
        return fus_format(p->arena, "%s_%s", stem,
                          work->sources[2].tile == work->result.tile ? "ACC" : "BIAS");
    return work->value.index && work->op != ASCEND_SPLAT ? fus_format(p->arena, "%sS", stem) : stem;
}

static const char *mode_text(const printer *p, const ascend_instruction *work)
{
    static const char *const modes[] = {
        [ASCEND_EQUAL] = "EQ",          [ASCEND_LESS] = "LT",        [ASCEND_AT_MOST] = "LE",
        [ASCEND_TO_NEAREST] = "RINT",   [ASCEND_DOWNWARD] = "FLOOR", [ASCEND_UPWARD] = "CEIL",
        [ASCEND_TOWARD_ZERO] = "TRUNC", [ASCEND_TIES_AWAY] = "ROUND"};
    if (work->op == ASCEND_COMPARE)
        return fus_format(p->arena, ", CmpMode::%s", modes[work->mode]);
    if (work->op != ASCEND_CONVERT)
        return "";
    const fus_dtype from = work->sources[0].dtype, to = work->result.dtype;
    const bool are_floats = fus_is(from, FUS_FLOAT) && fus_is(to, FUS_FLOAT);
    const bool never_rounds = are_floats ? to == FUS_F32
                                         : fus_is(from, FUS_INTEGER) && (fus_is(to, FUS_INTEGER) ||
                                                                         fus_dtype_size(from) < 4);
    const bool saturates = fus_is(to, FUS_INTEGER) && from != FUS_I64;
    return fus_format(p->arena, ", RoundMode::CAST_%s, SaturationMode::%s",
                      never_rounds ? "NONE" : modes[work->mode], saturates ? "ON" : "OFF");
}

static const char *work_text(printer *p, const ascend_instruction *work)
{
    const char *operands[ASCEND_SOURCES + 3] = {0};
    const bool accumulates =
        work->op == ASCEND_MATMUL && work->sources[2].tile == work->result.tile;
    int count = 0;
    operands[count++] =
        work->op == ASCEND_STORE ? declare_global(p, work) : declare_tile(p, &work->result);
    if (accumulates)
        operands[count++] = operands[0];
    for (int s = 0; s < ASCEND_SOURCES - accumulates && work->sources[s].tile; s++)
        operands[count++] = declare_tile(p, &work->sources[s]);
    if (work->op == ASCEND_LOAD || work->op == ASCEND_GATHER)
        operands[count++] = declare_global(p, work);
    if (work->value.index)
        operands[count++] = typed_scalar(p, work);
    if (work->scratch.tile)
        operands[count++] = declare_tile(p, &work->scratch);

    fus_writer call = {.arena = p->arena};
    fus_write(&call, "%s(",
              work->op == ASCEND_STORE ? store_name(p, work, operands[0], operands[1])
                                       : work_name(p, work));
    for (int i = 0; i < count; i++)
        fus_write(&call, "%s%s", i ? ", " : "", operands[i]);
    fus_write(&call, "%s)", mode_text(p, work));
    return fus_text(&call);
}

static const char *slide_text(const printer *p, const ascend_slide *slide)
{
    return fus_format(p->arena, "{%s, %s, %s, %" PRId64 ", %" PRId64 ", %" PRId64 "}",
                      text_of(p, slide->extent), text_of(p, slide->before),
                      text_of(p, slide->after), slide->size, slide->stride, slide->dilation);
}

static const char *windows_text(printer *p, const ascend_instruction *work)
{
    const ascend_patches *patches = work->patches;
    return fus_format(p->arena, "%s<%" PRId64 ">(%s, %s, %s, %s, %s, %s, %s, %#" PRIx64 ")",
                      ascend_op_name(work->op), ascend_tile_of(p->program, work->sources)->bytes,
                      declare_tile(p, &work->result), address_text(p, work->sources),
                      text_of(p, patches->planes), slide_text(p, &patches->down),
                      slide_text(p, &patches->across), text_of(p, patches->first_row),
                      text_of(p, patches->first_term), patches->fill);
}

static const char *issued_text(printer *p, const ascend_instruction *instruction)
{
    const char *from = ascend_pipe_names[instruction->from];
    if (ascend_touches_tiles(instruction->op))
        return (instruction->op == ASCEND_WINDOWS ? windows_text : work_text)(p, instruction);
    if (instruction->is_between_cores) {
        const bool sets = instruction->op == ASCEND_SET_FLAG;
        return fus_format(p->arena, "%s_peers<PIPE_%s>(%s)", sets ? "signal" : "await",
                          sets ? from : ascend_pipe_names[instruction->to],
                          text_of(p, instruction->value));
    }
    if (instruction->op == ASCEND_BARRIER)
        return fus_format(p->arena, "pipe_barrier(PIPE_%s)", from);
    return fus_format(p->arena, "%s_flag(PIPE_%s, PIPE_%s, event_t(%s))",
                      instruction->op == ASCEND_SET_FLAG ? "set" : "wait", from,
                      ascend_pipe_names[instruction->to], text_of(p, instruction->value));
}

static void print_instruction(printer *p, const ascend_instruction *instruction)
{
    const char *variable = text_of(p, instruction->variable);
    if (instruction->op == ASCEND_LOOP) {
        fus_open(p->writer, "for (int64_t %s = %s; %s < %s; %s += %s)", variable,
                 text_of(p, instruction->value), variable, text_of(p, instruction->limit), variable,
                 text_of(p, instruction->step));
    } else if (instruction->op == ASCEND_END) {
        fus_close(p->writer);
    } else if (instruction->op == ASCEND_HAND_TO_VECTORS) {
        fus_close(p->writer);
        fus_open(p->writer, "ON_VECTOR_CORES");
        fus_line(p->writer, "const int64_t sub_block = get_subblockid();");
    } else if (instruction->op == ASCEND_ASSIGN) {
        bool *is_declared = &p->is_declared[instruction->variable.index];
        fus_line(p->writer, "%s%s = %s;", *is_declared ? "" : "int64_t ", variable,
                 text_of(p, instruction->value));
        *is_declared = true;
    } else {
        const char *call = issued_text(p, instruction);
        if (instruction->when.index)
            fus_write(p->writer, "if (%s) ", text_of(p, instruction->when));
        fus_line(p->writer, "%s;", call);
        return;
    }
    p->objects.count = 0;
}

void ascend_print_kernel(const ascend_program *program, const char *name, fus_writer *writer)
{
    printer p = {program, writer, writer->arena,
                 .is_declared = FUS_NEW(writer->arena, bool, program->expressions.count)};
    ascend_print_declaration(program, name, writer);
    fus_open(writer, "%s", "");
    if (program->is_cube) {
        fus_line(writer, "const int64_t core = get_block_idx(), cores = blocks;");
    } else {
        fus_line(writer,
                 "const int64_t core = get_block_idx() * get_subblockdim() + get_subblockid();");
        fus_line(writer, "const int64_t cores = blocks * get_subblockdim();");
    }
    if (program->is_mixed) {
        fus_line(writer, "connect(switchboard);");
        fus_open(writer, "ON_CUBE");
    }
    for (uint32_t i = 0; i < program->code.count; i++)
        print_instruction(&p, &program->code.items[i]);
    if (program->is_mixed)
        fus_close(writer);
    fus_close(writer);
}
