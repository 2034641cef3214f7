#include "target/ascend/chip.h"

enum { KIB = 1024 };

/* The library may use the top 8 KiB of either chip's UB. */
const ascend_chip ascend_910b = {
    .name = "910b",
    .vector_cores = 48,
    .bytes = {184 * KIB, 512 * KIB, 64 * KIB, 64 * KIB, 128 * KIB, 1 * KIB, 2 * KIB},
};

const ascend_chip ascend_950 = {
    .name = "950",
    .is_950 = true,
    .vector_cores = 56,
    .bytes = {248 * KIB, 512 * KIB, 64 * KIB, 64 * KIB, 256 * KIB, 4 * KIB, 4 * KIB},
};

const char *const ascend_memory_names[] = {"UB",  "L1",         "L0A",        "L0B",
                                           "L0C", "bias table", "scale table"};
const char *const ascend_pipe_names[] = {"MTE2", "V", "MTE3", "MTE2", "MTE1", "M", "FIX"};
