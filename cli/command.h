/* A command of `fusile`. Each has a file of its own, and runs under a guard. */
#pragma once

#include "arguments.h"
#include "runtime/context.h"
#include "tools/sample.h"

/* All that a command works on. main sets it up beforehand, and releases it afterwards. */
typedef struct {
    fus_arena arena;
    arguments arguments;
    fus_options *options;

    /* If the command takes a model: */
    fus_model *model;
    fus_context *context;
    fus_tensor *inputs, *outputs;
    fus_sizes sizes;
    bool *is_given;  /* For each input: it was read from a file. */
    fus_stamps read; /* The files of the model and the inputs, which no output may replace. */
    fus_program onnx_tensors; /* Holds the inputs that were read from .pb files. */
    double load_seconds;

    /* The result: */
    fus_writer report;
    fus_json *json;     /* Writes to the report; NULL without --json. */
    char *library_text; /* From malloc. */
    bool found_difference;
} invocation;

typedef struct {
    const char *name, *summary;
    bool takes_model, runs_model;
    bool takes_any_target;   /* Even one that only simulates. */
    const char *only_option; /* With a model, it takes all of them. */
    uint32_t flags;          /* Beyond COMMON_FLAGS and, with a model, MODEL_FLAGS. */
    fus_status (*perform)(invocation *call, fus_error *error);
    /* May refuse a graph before time goes into making up large inputs. May be NULL. */
    fus_status (*admit)(const fus_graph *graph, fus_arena *arena, fus_error *error);
} command;

extern const command run_command, check_command, explain_command, bench_command, export_command,
    cache_command, calibrate_command;

/* Loads the model, and reads or makes up its inputs. */
fus_status open_model(invocation *call, const command *chosen, const char *path, fus_error *error);
