/* What a model was compiled to, and why. */
#pragma once

#include "base/status.h"

#include <stdbool.h>

typedef struct {
    enum { FUS_AS_TEXT, FUS_AS_JSON, FUS_AS_HTML } format;
    bool with_source; /* A page always has it. */
    bool measure;     /* Runs the kernels, and so needs the inputs' data and a C compiler. */
} fus_explain_options;

/* The caller frees the text. */
fus_status fus_explain(fus_context *context, const fus_tensor *inputs,
                       const fus_explain_options *options, char **text, fus_error *error);
