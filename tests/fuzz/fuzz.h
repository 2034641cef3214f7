/* What the fuzzers share. A finding is a crash, a leak, undefined behaviour, an input that takes
 * too long, an internal error, or a failure that is not described. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

/* libFuzzer's interface. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

typedef struct {
    const uint8_t *data;
    size_t size;
    bool may_loop; /* For any time, so its requirements are not tried on made-up inputs. */
    fus_arena arena;
    fus_model *model;
    fus_context *context;
    char *report;
} trial;

/* Runs `attempt` on a trial under a guard, aborts on a finding, and releases the trial. */
void watch(fus_status (*attempt)(void *trial, fus_error *error), const uint8_t *data, size_t size);

/* Plans and explains trial->model. `inputs` that are not given are made up. */
fus_status plan_model(trial *self, fus_tensor *inputs, fus_error *error);
/* An attempt that reads the trial's data as a model, and plans it. */
fus_status load_and_plan(void *job, fus_error *error);
