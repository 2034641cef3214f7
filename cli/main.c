#include "command.h"

#include "base/integer.h"
#include "base/stack.h"
#include "terminal.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_DIFFERENCE = 1, EXIT_INVALID = 2, EXIT_UNSUPPORTED = 3 };

static const command *const commands[] = {&run_command,      &check_command,  &explain_command,
                                          &bench_command,    &export_command, &cache_command,
                                          &calibrate_command};

typedef struct {
    char **words; /* After the program's name; ends with NULL. */
    invocation call;
    fus_json json;
} process;

static void describe_program(fus_writer *help)
{
    fus_line(help, "Fusile compiles a tensor program into fused kernels, and runs it.\n");
    fus_line(help, "Usage: fusile COMMAND [MODEL] [FLAGS]\n       fusile --version\n");
    for (int i = 0; i < FUS_COUNT(commands); i++)
        fus_line(help, "  %-11s%s", commands[i]->name, commands[i]->summary);
    fus_line(help, "\n`fusile COMMAND --help` lists a command's flags.");
    fus_line(help, "Exit status: 0 success; 1 check found a difference; 2 invalid input or usage,\n"
                   "or a failed run; 3 valid but unsupported.");
}

static void describe_command(fus_writer *help, const command *chosen, uint32_t flags)
{
    fus_line(help, "%s\n", chosen->summary);
    fus_line(help, "Usage: fusile %s %s[FLAGS]\n", chosen->name,
             chosen->takes_model ? "MODEL " : "");
    describe_flags(help, flags);
}

static fus_status check_operands(const command *chosen, const word_list *operands, fus_error *error)
{
    uint32_t expected = chosen->takes_model;
    if (operands->count < expected)
        return fus_fail(error, FUS_INVALID, "no model is given; try `fusile %s MODEL.onnx`",
                        chosen->name);
    if (operands->count > expected)
        return fus_fail(error, FUS_INVALID, "unexpected argument '%s'; see `fusile %s --help`",
                        operands->items[expected], chosen->name);
    return FUS_OK;
}

static uint32_t flags_of(const command *chosen)
{
    uint32_t flags = chosen->flags | COMMON_FLAGS | (chosen->takes_model ? MODEL_FLAGS : 0);
    const fus_target *owner;
    const fus_option *option;
    for (int i = 0; (option = fus_option_at(i, &owner)); i++) {
        const bool suits =
            chosen->takes_model
                ? chosen->takes_any_target || !owner || !owner->only_simulates
                : chosen->only_option && strcmp(option->name, chosen->only_option) == 0;
        flags |= option->help && suits ? fus_bit(FIRST_OPTION + i) : 0;
    }
    return flags;
}

static fus_status make_options(invocation *call, const command *chosen, fus_error *error)
{
    FUS_TRY(fus_options_new(&call->options, error));
    const fus_option *option;
    for (int i = 0; (option = fus_option_at(i, &(const fus_target *){0})); i++) {
        const char *value = flag_value(&call->arguments, FIRST_OPTION + i);
        if (value)
            FUS_TRY(fus_options_set(call->options, option->name, value, error));
    }
    FUS_TRY(fus_resolve_options(call->options, error));
    return chosen->takes_any_target ? FUS_OK : fus_require_runnable(call->options, error);
}

static fus_status perform(process *self, const command *chosen, fus_error *error)
{
    invocation *call = &self->call;
    const uint32_t flags = flags_of(chosen);
    FUS_TRY(parse_arguments(&call->arena, self->words + 1, flags, &call->arguments, error));
    if (flag_value(&call->arguments, FLAG_HELP)) {
        describe_command(&call->report, chosen, flags);
        return FUS_OK;
    }
    FUS_TRY(check_operands(chosen, &call->arguments.operands, error));
    FUS_TRY(make_options(call, chosen, error));
    if (flag_value(&call->arguments, FLAG_JSON))
        call->json = &self->json;
    if (chosen->takes_model)
        FUS_TRY(open_model(call, chosen, call->arguments.operands.items[0], error));
    return chosen->perform(call, error);
}

static fus_status dispatch(process *self, fus_error *error)
{
    const char *word = self->words[0];
    if (!word)
        return fus_fail(error, FUS_INVALID, "no command is given; `fusile --help` lists them");
    for (int i = 0; i < FUS_COUNT(commands); i++)
        if (strcmp(word, commands[i]->name) == 0)
            return perform(self, commands[i], error);
    if (strcmp(word, "--version") == 0)
        fus_line(&self->call.report, "fusile %s", fus_version());
    else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
        describe_program(&self->call.report);
    else
        return fus_fail(error, FUS_INVALID, "unknown command '%s'; `fusile --help` lists them",
                        word);
    return FUS_OK;
}

/* The report is printed only once the command has succeeded. */
static fus_status work(void *job, fus_error *error)
{
    process *self = job;
    fus_writer *report = &self->call.report;
    FUS_TRY(dispatch(self, error));
    if (report->length && report->text[report->length - 1] != '\n')
        fus_end_line(report);
    return print_report(&self->call.arena, fus_text(report), error);
}

static void release(invocation *call)
{
    for (size_t i = 0; call->outputs && i < fus_model_output_count(call->model); i++)
        fus_tensor_free(&call->outputs[i]);
    fus_arena_release(&call->onnx_tensors.arena);
    fus_context_free(call->context);
    fus_model_free(call->model);
    fus_options_free(call->options);
    free(call->library_text);
    fus_arena_release(&call->arena);
}

int main(int argc, char **argv)
{
    (void)signal(SIGXFSZ, SIG_IGN); /* So that a write past a quota fails, and is cleaned up. */
    process self = {.words = argv + (argc > 0),
                    .call.report.arena = &self.call.arena,
                    .json.writer = &self.call.report};
    fus_error error;
    fus_status status = fus_guarded_deep(work, &self, &error);
    const char *warning = self.call.model ? fus_model_warning(self.call.model) : NULL;
    if (warning)
        print_diagnostic("warning", warning);
    if (status != FUS_OK)
        print_diagnostic("error", error.message);
    release(&self.call);

    if (status != FUS_OK)
        return status == FUS_UNSUPPORTED ? EXIT_UNSUPPORTED : EXIT_INVALID;
    return self.call.found_difference ? EXIT_DIFFERENCE : EXIT_SUCCESS;
}
