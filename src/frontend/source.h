/* What a front end reads. */
#pragma once

#include <stdio.h>

enum { FUS_HEAD_BYTES = 1 << 16 };

typedef struct {
    const void *bytes; /* All of it; or, if there is a `file`, the first FUS_HEAD_BYTES at most. */
    size_t size;
    const char *path;  /* NULL if the bytes are the caller's memory. */
    const char *entry; /* The function to run, or NULL for the default. */
    FILE *file;        /* Only for ONNX, which is too large to hold twice. */
    int threads;       /* The most that may read the file. */
} fus_source;
