/* Reading the elements that are still in files: the model's own, or those beside it. They are
 * listed first, so that they can be laid out together and read by all threads. */
#pragma once

#include "frontend/onnx/external.h"
#include "frontend/source.h"
#include "program/program.h"

typedef struct {
    const Fus__Onnx__Tensor *tensor; /* Each call of a function wants its tensors again. */
    fus_extent extent;               /* Without a name, it is in the model's own file. */
    bool is_table;                   /* Runs only look up rows of it. */
    fus_literal *literal;            /* That is to have the data. */
} fus_wanted_weight;

/* Starts as {program, source}. */
typedef struct {
    fus_program *program;
    const fus_source *source;
    FUS_LIST(fus_wanted_weight) wanted;
    FUS_LIST(char *) data;  /* Of each that has been read. */
    fus_table first_wanted; /* By tensor. */
} fus_weight_reader;

/* These run under a guard. */
void fus_want_weight(fus_weight_reader *reader, fus_wanted_weight weight);
/* Gives their data to the literals that have been listed since the last call. */
fus_status fus_read_weights(fus_weight_reader *reader, fus_error *error);
