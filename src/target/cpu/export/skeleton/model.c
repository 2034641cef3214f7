/* Loads the weights, and carries out plan.c with Fusile's own launcher. */
#include "base/pages.h"
#include "base/rounding.h"
#include "names.h"
#include "plan.h"
#include "target/cpu/host.h"
#include "target/cpu/lookup.h"
#include "weights.h"

#include <errno.h>
#include <stdio.h>

static char *weights;

FUS_PRINTF(2, 3) static bool fail(model_error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (error)
        (void)vsnprintf(error->message, sizeof error->message, format, args);
    va_end(args);
    return false;
}

/* Loading */

static bool processor_has_isa(void)
{
#if defined(FUS_ISA_AVX512) && !defined(FUS_EMULATE)
    return fus_host_has_avx512();
#elif defined(FUS_ISA_AVX2) || defined(FUS_EMULATE)
    return fus_host_has_avx2();
#else
    return true;
#endif
}

static bool bind_routines(const fus_launch *launch)
{
    fus_function *const *function = (fus_function *const *)launch->functions;
    for (uint32_t p = 0; p < launch->tiling.passes.count; p++) {
        const fus_pass *pass = &launch->tiling.passes.items[p];
        for (uint32_t s = 0; s < pass->steps.count; s++, function++) {
            if (!(*function)->code)
                (*function)->code = fus_routine_for(&fus_isa_exported, &pass->steps.items[s]);
            if (!(*function)->code)
                return false;
        }
    }
    return true;
}

static bool bind_code(model_error *error)
{
    bool is_bound = processor_has_isa();
    for (uint32_t k = 0; is_bound && k < plan.list.launches.count; k++)
        is_bound = bind_routines(&plan.list.launches.items[k]);
    return is_bound ||
           fail(error, "this processor lacks instructions that the model was exported for (%s)",
                fus_isa_exported.name);
}

/* What is wrong with the file, or NULL. */
static const char *read_weights(FILE *file, char *into)
{
    weights_header header;
    if (fread(&header, sizeof header, 1, file) != 1 ||
        memcmp(header.magic, WEIGHTS_MAGIC, sizeof header.magic) != 0)
        return "it is not a weights file";
    if (header.version != WEIGHTS_VERSION)
        return "it has another version of the format";
    if (header.bytes != plan.weight_bytes || header.checksum != plan.checksum)
        return "it belongs to another export";
    if (fread(into, 1, header.bytes, file) != header.bytes)
        return "it is cut short";
    if (fgetc(file) != EOF || weights_checksum(into, header.bytes) != header.checksum)
        return "it is damaged";
    return NULL;
}

bool model_load(const char *path, model_error *error)
{
    if (!bind_code(error))
        return false;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return fail(error, "%s: %s", path, strerror(errno));
    char *loaded = fus_map_pages(plan.weight_bytes);
    const char *fault = loaded ? read_weights(file, loaded) : "out of memory";
    if (ferror(file))
        fault = strerror(errno);
    (void)fclose(file);
    if (fault) {
        fus_unmap_pages(loaded, plan.weight_bytes);
        return fail(error, "%s: %s", path, fault);
    }
    model_unload();
    weights = loaded;
    plan.list.weights = (uintptr_t)loaded;
    for (uint32_t i = 0; i < plan.panels.count; i++)
        plan.list.launches.items[plan.panels.items[i].launch].panels =
            weights + plan.panels.items[i].at;
    return true;
}

void model_unload(void)
{
    fus_unmap_pages(weights, plan.weight_bytes);
    weights = NULL;
}

/* Running */

static bool check_arguments(const void *const *inputs, void *const *outputs, const void *workspace,
                            model_error *error)
{
    if (!weights)
        return fail(error, "the weights are not loaded");
    if (!workspace || (uintptr_t)workspace % FUS_WORKSPACE_ALIGNMENT != 0)
        return fail(error, "the workspace is NULL, or not aligned to %d", FUS_WORKSPACE_ALIGNMENT);
    for (int i = 0; model_inputs[i].name; i++)
        if (!inputs[i] && model_inputs[i].bytes > 0)
            return fail(error, "input '%s' is NULL", model_inputs[i].name);
    for (int i = 0; model_outputs[i].name; i++)
        if (!outputs[i] && model_outputs[i].bytes > 0)
            return fail(error, "output '%s' is NULL", model_outputs[i].name);
    for (uint32_t i = 0; i < plan.pins.count; i++) {
        const plan_pin *pin = &plan.pins.items[i];
        const model_port *port = &model_inputs[pin->input];
        if (port->bytes > 0 && memcmp(inputs[pin->input], weights + pin->at, port->bytes) != 0)
            return fail(
                error,
                "input '%s' decides a shape, so it must have the values that it had at export",
                port->name);
    }
    return true;
}

bool model_run(const void *const *inputs, void *const *outputs, void *workspace, model_error *error)
{
    if (!check_arguments(inputs, outputs, workspace, error))
        return false;
    fus_error cause;
    const femode_t callers_mode = fus_enter_default_rounding();
    const fus_status status =
        fus_run_launches(&plan.list, NULL, inputs, outputs, workspace, &cause);
    fesetmode(&callers_mode);
    return status == FUS_OK || fail(error, "%s", cause.message);
}
