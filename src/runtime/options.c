#include "runtime/options.h"

#include "base/integer.h"
#include "base/pool.h"
#include "runtime/calibration.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { DEFAULT_COMPILE_SECONDS = 120 };

static fus_status parse_boolean(const char *text, bool *value, fus_error *error)
{
    *value = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
    if (*value || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0)
        return FUS_OK;
    return fus_fail(error, FUS_INVALID, "found '%s'; expected true, false, 1 or 0", text);
}

static fus_status parse_path(const char *text, char path[PATH_MAX], fus_error *error)
{
    size_t length = strlen(text);
    if (length == 0 || length >= PATH_MAX)
        return fus_fail(error, FUS_INVALID, "found %zu characters; expected 1 to %d", length,
                        PATH_MAX - 1);
    memcpy(path, text, length + 1);
    return FUS_OK;
}

static fus_status set_threads(fus_options *options, const char *text, fus_error *error)
{
    char *end;
    long threads = strtol(text, &end, 10);
    if (*end || threads < 1 || threads > FUS_MAX_THREADS)
        return fus_fail(error, FUS_INVALID, "found '%s'; expected a whole number from 1 to %d",
                        text, FUS_MAX_THREADS);
    options->threads = (int)threads;
    return FUS_OK;
}

static fus_status set_fast(fus_options *options, const char *text, fus_error *error)
{
    return parse_boolean(text, &options->fast, error);
}

static fus_status set_strict(fus_options *options, const char *text, fus_error *error)
{
    return parse_boolean(text, &options->strict, error);
}

static fus_status set_target(fus_options *options, const char *text, fus_error *error)
{
    static const char *const names[] = {[FUS_TARGET_CPU] = "cpu", [FUS_TARGET_CUDA] = "cuda"};
    for (int target = 0; target < FUS_COUNT(names); target++) {
        options->target = (fus_target)target;
        if (strcmp(text, names[target]) == 0)
            return FUS_OK;
    }
    if (strcmp(text, "ascend") == 0)
        return fus_fail(error, FUS_UNSUPPORTED,
                        "'%s' runs no model; it is for the commands check, explain and export",
                        text);
    return fus_fail(error, FUS_INVALID, "found '%s'; expected cpu, cuda or ascend", text);
}

static fus_status set_isa(fus_options *options, const char *text, fus_error *error)
{
    return fus_find_isa(text, &options->isa, error);
}

static fus_status set_cc(fus_options *options, const char *text, fus_error *error)
{
    return parse_path(text, options->cc, error);
}

static fus_status set_cache_dir(fus_options *options, const char *text, fus_error *error)
{
    return parse_path(text, options->cache_dir, error);
}

static fus_status set_entry(fus_options *options, const char *text, fus_error *error)
{
    return parse_path(text, options->entry, error);
}

static fus_status set_output_mode(fus_options *options, const char *text, fus_error *error)
{
    int mode = fus_enum_value(FUS_ENUM_OUTPUT_MODE, text);
    if (mode < 0)
        return fus_fail(error, FUS_INVALID, "found '%s'; expected multi, single or single-aggr",
                        text);
    options->modes.output = (fus_output_mode)mode;
    return FUS_OK;
}

static fus_status set_flatten_mode(fus_options *options, const char *text, fus_error *error)
{
    int mode = fus_enum_value(FUS_ENUM_FLATTEN_MODE, text);
    if (mode < 0)
        return fus_fail(error, FUS_INVALID, "found '%s'; expected greedy or tidy", text);
    options->modes.flatten = (fus_flatten_mode)mode;
    return FUS_OK;
}

static fus_status set_machine(fus_options *options, const char *text, fus_error *error)
{
    if (strcmp(text, "typical") == 0)
        options->machine = fus_typical_machine();
    else if (strcmp(text, "host") != 0)
        return fus_fail(error, FUS_INVALID, "found '%s'; expected host or typical", text);
    return FUS_OK;
}

typedef fus_status setter(fus_options *options, const char *text, fus_error *error);

static const struct {
    const char *name;
    setter *set;
} setters[] = {
    {"threads", set_threads},
    {"fast", set_fast},
    {"strict", set_strict},
    {"target", set_target},
    {"isa", set_isa},
    {"cc", set_cc},
    {"cache_dir", set_cache_dir},
    {"entry", set_entry},
    {"output_mode", set_output_mode},
    {"flatten_mode", set_flatten_mode},
};

fus_status fus_options_new(fus_options **options, fus_error *error)
{
    fus_options *made = calloc(1, sizeof *made);
    if (!made)
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    *options = made;
    return FUS_OK;
}

fus_status fus_options_set(fus_options *options, const char *name, const char *value,
                           fus_error *error)
{
    if (!options || !name || !value)
        return fus_fail(error, FUS_INVALID, "the options, the name or the value is NULL");
    for (int i = 0; i < FUS_COUNT(setters); i++) {
        if (strcmp(name, setters[i].name) != 0)
            continue;
        fus_options changed = *options;
        fus_status status = setters[i].set(&changed, value, error);
        if (status == FUS_OK)
            *options = changed;
        else
            fus_locate(error, "option '%s'", name);
        return status;
    }
    return fus_fail(
        error, FUS_INVALID,
        "there is no option '%s'; "
        "expected threads, fast, strict, target, isa, cc, cache_dir, entry, output_mode "
        "or flatten_mode",
        name);
}

void fus_options_free(fus_options *options)
{
    free(options);
}

static fus_status set_from_environment(fus_options *options, const char *variable, setter *set,
                                       fus_error *error)
{
    const char *value = secure_getenv(variable);
    fus_status status = value && *value ? set(options, value, error) : FUS_OK;
    if (status != FUS_OK)
        fus_locate(error, "%s", variable);
    return status;
}

/* As the XDG base directory specification says, a relative path is ignored. */
static bool find_cache_under(const char *variable, const char *suffix, char path[PATH_MAX])
{
    const char *base = secure_getenv(variable);
    if (base && *base == '/' && snprintf(path, PATH_MAX, "%s/%s", base, suffix) < PATH_MAX)
        return true;
    *path = '\0';
    return false;
}

fus_status fus_resolve_options(fus_options *options, fus_error *error)
{
    if (options->fast && options->strict)
        return fus_fail(error, FUS_INVALID, "options 'fast' and 'strict' exclude each other");

    if (!options->threads)
        FUS_TRY(set_from_environment(options, "FUSILE_NUM_THREADS", set_threads, error));
    if (!options->isa)
        FUS_TRY(set_from_environment(options, "FUSILE_ISA", set_isa, error));
    if (!*options->cc)
        FUS_TRY(set_from_environment(options, "FUSILE_CC", set_cc, error));
    if (!*options->cache_dir)
        FUS_TRY(set_from_environment(options, "FUSILE_CACHE_DIR", set_cache_dir, error));
    if (options->machine.instruction_time == 0)
        FUS_TRY(set_from_environment(options, "FUSILE_MACHINE", set_machine, error));

    if (!options->threads)
        options->threads = (int)fus_min(fus_usable_cores(), FUS_MAX_THREADS);
    if (!options->isa)
        FUS_TRY(fus_find_isa(NULL, &options->isa, error));
    if (!*options->cc)
        FUS_TRY(set_cc(options, "cc", error));
    if (!*options->cache_dir && !find_cache_under("XDG_CACHE_HOME", "fusile", options->cache_dir))
        find_cache_under("HOME", ".cache/fusile", options->cache_dir);
    if (options->machine.instruction_time == 0 && !fus_load_calibration(options, &options->machine))
        options->machine = fus_default_machine();
    if (!options->compile_seconds)
        options->compile_seconds = DEFAULT_COMPILE_SECONDS;
    return FUS_OK;
}
