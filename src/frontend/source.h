/* What a front end reads. */
#pragma once

#include <stdio.h>

enum { FUS_HEAD_BYTES = 1 << 16 };

/* What to run of an MLIR file. Zeroed, it is the default. */
typedef struct {
    const char *function;
    int grid[3]; /* The instances of a Triton kernel, along x, y and z. */
} fus_entry_point;

typedef struct {
    const void *bytes; /* All of it; or, if there is a `file`, the first FUS_HEAD_BYTES at most. */
    size_t size;
    const char *path; /* NULL if the bytes are the caller's memory. */
    fus_entry_point entry;
    FILE *file;  /* Its reader takes from it what it needs. */
    int threads; /* The most that may read the file. */
} fus_source;
