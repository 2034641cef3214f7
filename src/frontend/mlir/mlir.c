/* From text to a finished program: parse, pick the entry, make sure that all it reaches is
 * supported, convert it, and label it. */
#include "frontend/mlir/mlir.h"

#include "base/text.h"
#include "frontend/mlir/function.h"
#include "frontend/mlir/parser.h"

#include <string.h>

static bool has_suffix(const char *text, const char *suffix)
{
    size_t length = text ? strlen(text) : 0;
    return length > strlen(suffix) && strcasecmp(text + length - strlen(suffix), suffix) == 0;
}

bool fus_is_mlir(const fus_source *source)
{
    static const char *const openings[] = {
        "func.func", "module", "builtin.module", "\"func.func\"", "\"builtin.module\"", "//",
        "#",         "!",      "\xef\xbb\xbf"};
    if (has_suffix(source->path, ".mlir") || has_suffix(source->path, ".onnx"))
        return has_suffix(source->path, ".mlir");
    const char *at = source->bytes;
    const char *end = at + source->size;
    while (at < end && *at && strchr(" \t\r\n", *at))
        at++;
    for (int i = 0; i < FUS_COUNT(openings); i++)
        if ((size_t)(end - at) >= strlen(openings[i]) &&
            memcmp(at, openings[i], strlen(openings[i])) == 0)
            return true;
    return false;
}

/* The entry */

static const mlir_function *default_entry(const mlir_module *module, fus_arena *arena)
{
    const mlir_function *functions = module->functions.items;
    bool *is_called = FUS_NEW(arena, bool, module->functions.count);
    for (uint32_t i = 0; i < module->functions.count; i++)
        for (uint32_t k = 0; k < functions[i].calls.count; k++) {
            const mlir_function *callee = mlir_callee(module, functions[i].calls.items[k]);
            if (callee && callee != &functions[i])
                is_called[callee - functions] = true;
        }
    const mlir_function *first = NULL;
    for (uint32_t i = 0; i < module->functions.count; i++) {
        if (!functions[i].op->region)
            continue;
        if (!is_called[i] && mlir_find_entry(&functions[i].op->attributes, "hacc.entry"))
            return &functions[i];
        first = first ? first : &functions[i];
    }
    return first;
}

static const mlir_function *find_entry(mlir_scanner *in, const mlir_module *module,
                                       const char *name)
{
    const mlir_function *entry =
        name ? mlir_find_function(module, name + (*name == '@')) : default_entry(module, in->arena);
    if (entry && entry->op->region)
        return entry;
    fus_writer names = {.arena = in->arena};
    for (uint32_t i = 0; i < module->functions.count; i++)
        if (module->functions.items[i].op->region)
            fus_write(&names, "%s%s", names.length ? ", " : "", module->functions.items[i].name);
    if (names.length == 0)
        mlir_fail_at(in, in->previous_end, FUS_INVALID,
                     "found the end of the file, expected a func.func with a body");
    else
        fus_describe(in->error, FUS_INVALID, "%s: entry: found '%s', expected one of: %s", in->path,
                     name, fus_printable(in->arena, fus_text(&names), ""));
    return NULL;
}

/* What the entry reaches */

typedef struct {
    mlir_scanner *in;
    const mlir_module *module;
    enum { UNSEEN, OPEN, DONE } * states;
    fus_program *program;
    const char *first_lack;
} survey;

static void note_lack(survey *self, mlir_lack lack)
{
    fus_lacks(self->program, "%s", lack.text);
    self->first_lack = self->first_lack ? self->first_lack : lack.at;
}

static void visit(survey *self, const mlir_function *function)
{
    const mlir_function *functions = self->module->functions.items;
    self->states[function - functions] = OPEN;
    for (uint32_t i = 0; i < function->lacks.count; i++)
        note_lack(self, function->lacks.items[i]);
    for (uint32_t i = 0; i < function->calls.count && mlir_enter(self->in); i++) {
        const mlir_op *call = function->calls.items[i];
        const mlir_function *callee = mlir_callee(self->module, call);
        if (!callee)
            mlir_fail_at(self->in, call->at, FUS_INVALID,
                         "the function that it calls is not defined");
        else if (mlir_is_debugging_aid(callee))
            self->states[callee - functions] = DONE;
        else if (!callee->op->region)
            note_lack(self, (mlir_lack){fus_format(self->in->arena,
                                                   "calling @%s, which has no body", callee->name),
                                        call->at});
        else if (self->states[callee - functions] == OPEN)
            note_lack(self, (mlir_lack){"recursion", call->at});
        else if (self->states[callee - functions] == UNSEEN)
            visit(self, callee);
        mlir_leave(self->in);
    }
    self->states[function - functions] = DONE;
}

static void refuse_lacks(mlir_converter *converter, const mlir_function *entry)
{
    survey self = {converter->in, converter->module, .program = converter->program};
    self.states = fus_alloc(converter->arena, self.module->functions.count, sizeof *self.states);
    visit(&self, entry);
    fus_error lacks;
    if (self.first_lack && fus_report_lacks(self.program, &lacks) != FUS_OK)
        mlir_fail_at(self.in, self.first_lack, FUS_UNSUPPORTED, "%s", lacks.message);
}

/* The program */

/* Finishing infers each dtype from the operands, and the text has declared one too. */
static void finish(mlir_converter *converter)
{
    fus_program *program = converter->program;
    fus_error failure;
    fus_status status = fus_program_finish(program, &failure);
    for (uint32_t i = 0; i < converter->results.count; i++) {
        const mlir_value *value = converter->results.items[i].value;
        mlir_type found = {program->values.items[converter->results.items[i].id.index].dtype};
        if (found.dtype != FUS_NO_DTYPE && found.dtype != value->type.dtype)
            mlir_fail_at(converter->in, value->producer->at, FUS_INVALID,
                         "%s: its result has elements of %s, but is declared as %s",
                         value->producer->name, mlir_type_text(converter->arena, &found),
                         mlir_type_text(converter->arena, &value->type));
    }
    if (status != FUS_OK && !mlir_rejected(converter))
        *converter->in->error = failure;
}

static void label(mlir_converter *converter, const mlir_function *entry)
{
    fus_program *program = converter->program;
    program->entry = fus_format(&program->arena, "%s", entry->name);
    const fus_fusion_kind kind = converter->buffers.count > 0 /* The rules are for tensors. */
                                     ? FUS_FUSION_KIND_UNKNOWN
                                     : mlir_fusion_kind(converter->module, entry, converter->arena);
    program->function_kind = fus_enum_mnemonic(FUS_ENUM_FUSION_KIND, kind);
    const mlir_attribute *declared = mlir_find_entry(&entry->op->attributes, "hfusion.fusion_kind");
    if (declared && declared->kind == MLIR_TEXT)
        program->declared_kind = fus_format(&program->arena, "%s", declared->text);
}

typedef struct {
    const fus_source *source;
    fus_program *program;
    fus_arena arena;
} reading;

static fus_status read_guarded(void *job, fus_error *error)
{
    reading *task = job;
    mlir_scanner in;
    mlir_start_scanner(&in, task->source, &task->arena, error);
    mlir_module module = mlir_parse(&in, &task->program->arena);
    const mlir_function *entry =
        error->status ? NULL : find_entry(&in, &module, task->source->entry.function);
    if (!entry)
        return error->status;

    /* A value that is missing after a failure has index 0, so there is always room for one. */
    mlir_converter converter = {&in, &task->arena, task->program, &module,
                                FUS_NEW(&task->arena, mlir_known, module.value_count + 1)};
    refuse_lacks(&converter, entry);
    FUS_TRY(error->status);
    mlir_convert_entry(&converter, entry, task->source->entry.grid);
    FUS_TRY(error->status);
    finish(&converter);
    FUS_TRY(error->status);
    label(&converter, entry);
    return FUS_OK;
}

fus_status fus_read_mlir(const fus_source *source, fus_program *program, fus_error *error)
{
    reading task = {source, program};
    fus_error failure = {FUS_OK};
    fus_status status = fus_guarded(read_guarded, &task, &failure);
    fus_arena_release(&task.arena);
    if (status != FUS_OK && error)
        *error = failure;
    return status;
}
