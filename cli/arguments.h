/* The command line. One table serves the parser and --help: these flags, then the library's
 * options. */
#pragma once

#include "base/writer.h"

/* clang-format off */
#define FLAGS(X) /* id, name, short name, value, help */ \
    X(INPUT,       "input",       0,   "[NAME=]FILE", "read inputs from a .npy, .npz or .pb file; others are random") \
    X(DIM,         "dim",         0,   "NAME=N",    "size an open dimension; export also takes MIN:MAX") \
    X(DEFAULT_DIM, "default-dim", 0,   "N",         "size all other open dimensions")                    \
    X(OUTPUT,      "output",      'o', "DIR",       "write the results to files in DIR")                 \
    X(PREFIX,      "prefix",      0,   "NAME",      "start exported C names with NAME_, not model_")     \
    X(SOURCE,      "source",      0,   NULL,        "print the generated code too")                      \
    X(MEASURE,     "measure",     0,   NULL,        "run the kernels, and add their measured times")     \
    X(HTML,        "html",        0,   "FILE",      "write a self-contained page instead")               \
    X(RUNS,        "runs",        0,   "N",         "time N runs (default: as many as fit in a second)") \
    X(CLEAR,       "clear",       0,   NULL,        "remove every compiled kernel")                      \
    X(JSON,        "json",        0,   NULL,        "report in JSON")                                    \
    X(HELP,        "help",        'h', NULL,        "show this help")
/* clang-format on */

#define AS_FLAG(id, ...) FLAG_##id,
typedef enum { FLAGS(AS_FLAG) FIRST_OPTION, FLAG_COUNT = 32 } flag;
#undef AS_FLAG

/* Sets of flags. */
#define WITH(id) (1U << FLAG_##id)
#define COMMON_FLAGS (WITH(JSON) | WITH(HELP))
#define MODEL_FLAGS (WITH(INPUT) | WITH(DIM) | WITH(DEFAULT_DIM))

typedef FUS_LIST(const char *) word_list;

typedef struct {
    word_list operands;
    word_list values[FLAG_COUNT]; /* One for each use of the flag; "1" if it takes none. */
} arguments;

/* `words` ends with NULL. Flags outside the set `allowed` are refused. */
fus_status parse_arguments(fus_arena *arena, char *const *words, uint32_t allowed,
                           arguments *parsed, fus_error *error);
void describe_flags(fus_writer *writer, uint32_t allowed);

/* The last value given, or NULL. */
const char *flag_value(const arguments *parsed, flag which);
/* Reads a whole number that was given with a flag. */
fus_status parse_count(flag which, const char *text, int64_t least, int64_t *count,
                       fus_error *error);
