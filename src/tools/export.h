/* `fusile export`: a model as source code, for the shapes of some inputs or for ranges of them. */
#pragma once

#include "base/folder.h"
#include "tools/sample.h"

typedef struct {
    const fus_tensor *inputs;
    const bool *is_made_up; /* By input, or NULL. Such values may not decide a shape. */
    fus_sizes *sizes;       /* As fus_cover_sizes takes and changes them. */
    const char *prefix;     /* May be NULL. */
    const char *path;
} fus_export_request;

/* Writes the files, and lists them in `folder`. Under a guard. */
fus_status fus_export_model(fus_context *context, const fus_export_request *request,
                            fus_folder *folder, fus_error *error);
