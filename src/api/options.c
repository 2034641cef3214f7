#include "target/options.h"

#include <stdlib.h>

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
    return fus_set_option(options, name, value, error);
}

void fus_options_free(fus_options *options)
{
    free(options);
}
