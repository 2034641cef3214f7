/* The memory that a call of a model borrows its arrays into. */
#pragma once

#include "arrays.h"

/* All that one call needs. A call takes an idle runner or makes one, so threads share a model and
 * a steady caller allocates nothing. The GIL guards the list. */
typedef struct runner {
    struct runner *next;
    fus_context *context;
    fus_tensor *inputs, *outputs;
    array_loan *loans; /* Of the inputs, then of the outputs. */
} runner;

typedef struct {
    PyObject base;
    fus_model *model;
    size_t input_count, output_count;
    PyObject *input_names, *output_names; /* Tuples of str. */
    runner *idle;
    bool has_warned;
} model_object;

/* NULL, with an exception set, if none can be made. */
runner *take_runner(model_object *self);
/* Ends its loans too. */
void return_runner(model_object *self, runner *taken);
void free_runner(runner *self);

/* Lets a model for a device borrow arrays there, for work on this stream. */
void choose_stream(const model_object *self, const runner *call, void *stream);
/* `feed` maps input names to arrays. False, with an exception set, if it does not suit. */
bool borrow_inputs(const model_object *self, PyObject *feed, runner *call);
