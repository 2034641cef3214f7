#include "target/options.h"

#include "base/integer.h"
#include "base/pool.h"
#include "target/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static fus_status parse_boolean(const char *text, bool *value, fus_error *error)
{
    *value = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
    if (*value || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0)
        return FUS_OK;
    return fus_fail(error, FUS_INVALID, "found '%s'; expected true, false, 1 or 0", text);
}

fus_status fus_parse_path(const char *text, char path[PATH_MAX], fus_error *error)
{
    size_t length = strlen(text);
    if (length == 0 || length >= PATH_MAX)
        return fus_fail(error, FUS_INVALID, "found %zu characters; expected 1 to %d", length,
                        PATH_MAX - 1);
    memcpy(path, text, length + 1);
    return FUS_OK;
}

fus_status fus_parse_count(const char *text, int most, int *count, fus_error *error)
{
    char *end;
    const long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > most)
        return fus_fail(error, FUS_INVALID, "found '%s'; expected a whole number from 1 to %d",
                        text, most);
    *count = (int)number;
    return FUS_OK;
}

static fus_status set_threads(fus_options *options, const char *text, fus_error *error)
{
    return fus_parse_count(text, FUS_MAX_THREADS, &options->threads, error);
}

static fus_status set_fast(fus_options *options, const char *text, fus_error *error)
{
    return parse_boolean(text, &options->fast, error);
}

static fus_status set_strict(fus_options *options, const char *text, fus_error *error)
{
    return parse_boolean(text, &options->strict, error);
}

static fus_status set_precision(fus_options *options, const char *text, fus_error *error)
{
    if (strcmp(text, "f32") == 0)
        options->rounded_factors = 0;
    else if (strcmp(text, "bf16") == 0)
        options->rounded_factors = FUS_IN_MATRIX_PRODUCTS | FUS_IN_CONVOLUTIONS;
    else if (strcmp(text, "bf16-matmul") == 0)
        options->rounded_factors = FUS_IN_MATRIX_PRODUCTS;
    else
        return fus_fail(error, FUS_INVALID, "found '%s'; expected f32, bf16 or bf16-matmul", text);
    return FUS_OK;
}

static fus_status set_target(fus_options *options, const char *text, fus_error *error)
{
    return fus_find_target(text, &options->target, error);
}

static fus_status set_cache_dir(fus_options *options, const char *text, fus_error *error)
{
    return fus_parse_path(text, options->cache_dir, error);
}

static fus_status set_entry(fus_options *options, const char *text, fus_error *error)
{
    return fus_parse_path(text, options->entry, error);
}

static fus_status set_grid(fus_options *options, const char *text, fus_error *error)
{
    enum { MOST_INSTANCES = 1 << 20 };
    const char *rest = text;
    long room = MOST_INSTANCES;
    for (int axis = 0; axis < FUS_COUNT(options->grid); axis++) {
        char *end = NULL;
        const long count = rest ? strtol(rest, &end, 10) : 1;
        if (count < 1 || count > room || (end && *end && *end != ','))
            break;
        options->grid[axis] = (int)count;
        room /= count;
        rest = end && *end ? end + 1 : NULL;
        if (axis + 1 == FUS_COUNT(options->grid) && !rest)
            return FUS_OK;
    }
    return fus_fail(error, FUS_INVALID,
                    "found '%s'; expected X, X,Y or X,Y,Z, with 1 to %d instances in all", text,
                    MOST_INSTANCES);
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

/* clang-format off */
static const fus_option common_options[] = {
    {"threads",      set_threads,      "N",    "use N threads (default: all usable cores)"},
    {"fast",         set_fast,         NULL,   "allow results to differ in the last bits"},
    {"strict",       set_strict,       NULL,   "forbid every rewrite that could change a result"},
    {"precision",    set_precision,    "NAME", "of float32 factors: f32 (default), bf16 or bf16-matmul"},
    {"target",       set_target,       "NAME", "compile for this kind of device (default: the host)"},
    {"cache_dir",    set_cache_dir,    NULL,   NULL},
    {"entry",        set_entry,        "NAME", "run this function of an MLIR file"},
    {"grid",         set_grid,         "X,Y,Z", "run this many instances of a Triton kernel"},
    {"output_mode",  set_output_mode,  "MODE", "multi (default), single or single-aggr"},
    {"flatten_mode", set_flatten_mode, "MODE", "tidy (default) or greedy"},
};
/* clang-format on */

const fus_option *fus_option_at(int index, const fus_target **owner)
{
    *owner = NULL;
    if (index < FUS_COUNT(common_options))
        return &common_options[index];
    index -= FUS_COUNT(common_options);
    for (const fus_target *const *target = fus_targets; (*owner = *target); target++)
        for (const fus_option *option = (*target)->options; option && option->name; option++)
            if (index-- == 0)
                return option;
    return NULL;
}

fus_status fus_set_option(fus_options *options, const char *name, const char *value,
                          fus_error *error)
{
    char names[256] = "";
    const fus_target *owner;
    const fus_option *option;
    int i = 0;
    for (; (option = fus_option_at(i, &owner)) && strcmp(name, option->name) != 0; i++)
        (void)snprintf(strchr(names, '\0'), sizeof names - strlen(names), " %s", option->name);
    if (!option)
        return fus_fail(error, FUS_INVALID, "there is no option '%s'; expected one of:%s", name,
                        names);
    fus_options changed = *options;
    changed.given |= fus_bit(i);
    const fus_status status = option->set(&changed, value, error);
    if (status == FUS_OK)
        *options = changed;
    else
        fus_locate(error, "option '%s'", name);
    return status;
}

fus_status fus_set_from_environment(fus_options *options, const char *variable,
                                    fus_option_setter *set, fus_error *error)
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
        FUS_TRY(fus_set_from_environment(options, "FUSILE_NUM_THREADS", set_threads, error));
    if (!*options->cache_dir)
        FUS_TRY(fus_set_from_environment(options, "FUSILE_CACHE_DIR", set_cache_dir, error));

    if (!options->target)
        options->target = fus_targets[0];
    FUS_EACH_BIT (i, options->given) { /* The host's options are always in order. */
        const fus_target *owner;
        const fus_option *option = fus_option_at(i, &owner);
        if (owner && owner != fus_targets[0] && owner != options->target)
            return fus_fail(error, FUS_INVALID, "option '%s' needs the target '%s'", option->name,
                            owner->name);
    }
    if (!options->threads)
        options->threads = (int)fus_min(fus_usable_cores(), FUS_MAX_THREADS);
    if (!*options->cache_dir && !find_cache_under("XDG_CACHE_HOME", "fusile", options->cache_dir))
        find_cache_under("HOME", ".cache/fusile", options->cache_dir);
    for (const fus_target *const *target = fus_targets; *target; target++)
        if ((*target)->resolve)
            FUS_TRY((*target)->resolve(options, error));
    return FUS_OK;
}
