/* What a plan is compiled with: the options, and what only the program knows. */
#include "base/integer.h"
#include "program/operator.h"
#include "target/ascend/target.h"

#include <stdlib.h>
#include <string.h>

static bool is_called(const fus_hint *hint, const char *name)
{
    const char *dot = strrchr(hint->name, '.');
    return strcmp(dot ? dot + 1 : hint->name, name) == 0;
}

/* The largest of the numbers in a text such as "[32, 64]" or "array<i32: 32>". */
static int64_t largest_number(const char *text)
{
    const char *colon = strchr(text, ':');
    int64_t largest = 0;
    char *end = NULL;
    text = colon && strncmp(text, "array", strlen("array")) == 0 ? colon : text;
    for (; *(text += strcspn(text, "-0123456789")); text = end > text ? end : text + 1)
        largest = fus_max(largest, strtoll(text, &end, 10));
    return largest;
}

/* A hint is given for one value, but a kernel's tiles travel together. So the one that asks most
 * holds for the whole model. */
static fus_status read_hints(const fus_program *program, ascend_settings *settings,
                             fus_error *error)
{
    enum { WIDEST_ALIGNMENT = 4096 };
    int slots = 0;
    for (uint32_t h = 0; h < program->hints.count; h++) {
        const fus_hint *hint = &program->hints.items[h];
        const int64_t number = largest_number(hint->value);
        settings->binds_sub_blocks |= is_called(hint, "bind_sub_block");
        if (is_called(hint, "multi_buffer")) {
            if (number < 1 || number > ASCEND_EVENTS)
                return fus_fail(error, FUS_UNSUPPORTED,
                                "%s: %s = %s is not supported: expected 1 to %d", hint->place,
                                hint->name, hint->value, ASCEND_EVENTS);
            slots = (int)fus_max(slots, number);
        } else if (is_called(hint, "stride_align_value_in_byte")) {
            if (number < 1 || number > WIDEST_ALIGNMENT || (number & (number - 1)))
                return fus_fail(error, FUS_UNSUPPORTED,
                                "%s: %s = %s is not supported: expected a power of two up to %d",
                                hint->place, hint->name, hint->value, WIDEST_ALIGNMENT);
            settings->alignment = (int)fus_max(settings->alignment, number);
        }
    }
    settings->slots = slots ? slots : settings->slots;
    return FUS_OK;
}

static bool has_open_sizes(const fus_program *program)
{
    for (uint32_t i = 0; i < program->inputs.count; i++)
        for (int a = 0; a < program->inputs.items[i].rank; a++)
            if (program->inputs.items[i].shape[a] == FUS_UNKNOWN)
                return true;
    return false;
}

static uint32_t input_in_slot(const fus_program *program, const fus_descriptor *inputs,
                              const fus_call *call, const char *name)
{
    for (uint32_t slot = 0; slot < call->inputs.count && call->row->inputs[slot].name; slot++)
        for (uint32_t i = 0; i < program->inputs.count; i++)
            if (strcmp(call->row->inputs[slot].name, name) == 0 &&
                program->input_values.items[i].index == call->inputs.items[slot].index &&
                inputs[i].dtype != FUS_NO_DTYPE)
                return i;
    return FUS_ABSENT;
}

static void find_convolutions(const fus_program *program, const fus_descriptor *inputs,
                              fus_arena *arena, ascend_settings *settings)
{
    for (uint32_t n = 0; n < program->nodes.count; n++) {
        const fus_call *call = &program->nodes.items[n];
        if (strcasestr(call->op, "conv") && !strcasestr(call->op, "convert"))
            FUS_PUSH(arena, settings->convolutions,
                     (ascend_convolution){&call->origin,
                                          input_in_slot(program, inputs, call, "offset_w")});
    }
}

fus_status ascend_settle(fus_plan *plan, ascend_settings *settings, fus_error *error)
{
    const fus_options *options = plan->options;
    *settings = options->of.ascend;
    settings->modes = options->modes;
    settings->fast = options->fast;
    settings->strict = options->strict;
    if (!plan->program)
        return FUS_OK;
    settings->has_open_sizes = has_open_sizes(plan->program);
    find_convolutions(plan->program, plan->inputs, &plan->arena, settings);
    return read_hints(plan->program, settings, error);
}
