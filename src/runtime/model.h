/* A model: a program, its options, and what its runs share. */
#pragma once

#include "program/program.h"
#include "runtime/plan_cache.h"
#include "target/options.h"

struct fus_model {
    fus_program *program;
    fus_options options; /* Resolved. */
    fus_store *store;
    fus_plan_cache plans;

    /* A selection borrows the store, and most of the program, of the model that it came from. */
    fus_model *whole;
    atomic_int selections;

    atomic_flag has_warning;
    char warning_text[PATH_MAX + 256]; /* The first that a plan gave. */
    _Atomic(const char *) warning;     /* That text, once it is whole. */
};

/* The model takes the program, which is freed on failure. `options` may be NULL. */
fus_status fus_model_adopt(fus_program *program, const fus_options *options, fus_model **model,
                           fus_error *error);
/* As fus_model_select, with indices that are in range. */
fus_status fus_select_outputs(fus_model *model, const size_t *outputs, size_t count,
                              fus_model **selection, fus_error *error);
/* A model lives on for as long as a selection of it does. */
void fus_release_model(fus_model *model);
