/* Tile programs as C++ over PTO. The printer decides nothing. */
#pragma once

#include "target/ascend/module.h"

/* A kernel's parameters, in order: its pointers, its tiling data, for a mixed kernel the address
 * through which its cores signal, and its number of blocks. Its
 * declaration, its definition and its call all come from this list. */
typedef struct {
    enum { ASCEND_POINTER, ASCEND_DATUM, ASCEND_SWITCHBOARD, ASCEND_BLOCKS } kind;
    const char *name;
    uint32_t index; /* Among the program's arguments, or its tiling data. */
    int64_t value;  /* Of a datum, for the shapes at hand. */
} ascend_formal;

typedef FUS_LIST(ascend_formal) ascend_signature;

ascend_signature ascend_signature_of(const ascend_program *program, fus_arena *arena);

/* Without a semicolon. */
void ascend_print_declaration(const ascend_program *program, const char *name, fus_writer *writer);
void ascend_print_kernel(const ascend_program *program, const char *name, fus_writer *writer);
/* As C. It may call least(a, b) and greatest(a, b). */
const char *ascend_scalar_text(const ascend_program *program, ascend_scalar scalar,
                               fus_arena *arena);
