/* Text that grows in an arena. The writer owns braces and indentation. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

/* Starts as {.arena = arena}. */
typedef struct {
    fus_arena *arena;
    char *text;
    size_t length, capacity;
    int depth;
} fus_writer;

/* Appends text, indenting it if it begins a line. */
void fus_write(fus_writer *writer, const char *format, ...) FUS_PRINTF(2, 3);
/* Appends text and ends the line. */
void fus_line(fus_writer *writer, const char *format, ...) FUS_PRINTF(2, 3);
void fus_end_line(fus_writer *writer);
/* Writes "text {" and indents what follows, up to fus_close. */
void fus_open(fus_writer *writer, const char *format, ...) FUS_PRINTF(2, 3);
void fus_close(fus_writer *writer);

/* All that has been written. */
const char *fus_text(const fus_writer *writer);
