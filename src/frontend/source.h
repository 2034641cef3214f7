/* What a front end reads. */
#pragma once

#include <stddef.h>

typedef struct {
    const void *bytes;
    size_t size;
    const char *path;  /* Of the file that `bytes` map; NULL if they are the caller's memory. */
    const char *entry; /* The function to run, or NULL for the default. */
} fus_source;
