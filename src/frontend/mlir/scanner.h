/* Reading MLIR text word by word. What a character means depends on where it stands (4x8xf32 is
 * five words), so the parser asks for what it expects instead of being handed tokens.
 *
 * The first failure is kept, and moves the scanner to the end of the text. From then on nothing
 * matches, so a parser is straight-line code whose loops all stop.
 */
#pragma once

#include "base/arena.h"
#include "frontend/source.h"

#include <stdbool.h>

enum { MLIR_MAX_NESTING = 100, MLIR_MAX_OPS = 200000 };

typedef struct {
    fus_arena *arena;
    fus_error *error; /* Its status is FUS_OK until the first failure. */
    const char *path;
    const char *at; /* Never at a blank or a comment. */
    const char *previous_end, *end;
    FUS_LIST(const char *) lines;
    int depth;
} mlir_scanner;

typedef struct {
    enum { MLIR_DECIMAL, MLIR_HEXADECIMAL, MLIR_REAL } form;
    bool is_negative;
    uint64_t magnitude; /* Unless it is real. */
    double real;
} mlir_number;

typedef struct {
    const char *start;
    int64_t length;
} mlir_span;

void mlir_start_scanner(mlir_scanner *in, const fus_source *source, fus_arena *arena,
                        fus_error *error);

/* Failures */

static inline bool mlir_failed(const mlir_scanner *in)
{
    return in->error->status != FUS_OK;
}

/* "file:line:column". */
const char *mlir_place(const mlir_scanner *in, const char *at, fus_arena *arena);
/* The line, or the part of it around `at`, and under it a caret. */
const char *mlir_excerpt(const mlir_scanner *in, const char *at, fus_arena *arena);
void mlir_fail_at(mlir_scanner *in, const char *at, fus_status status, const char *format, ...)
    FUS_PRINTF(4, 5);
/* Fails here, saying what stands here instead. */
void mlir_expected(mlir_scanner *in, const char *what);

/* Brackets a recursive step. The first returns false, and fails, past MLIR_MAX_NESTING. */
bool mlir_enter(mlir_scanner *in);
void mlir_leave(mlir_scanner *in);

/* Punctuation and keywords. A keyword does not match the start of a longer word. */

bool mlir_sees(const mlir_scanner *in, const char *text);
bool mlir_accept(mlir_scanner *in, const char *text);
void mlir_expect(mlir_scanner *in, const char *text);
/* For lists: steps over `closer` and returns false, or over the comma before item `index`. */
bool mlir_has_item(mlir_scanner *in, uint32_t index, const char *closer);
/* Goes on from `to`, which may lie behind. */
void mlir_move(mlir_scanner *in, const char *to);

/* Words. After a failure, each is "" or 0. */

bool mlir_sees_word(const mlir_scanner *in);
bool mlir_sees_digit(const mlir_scanner *in);
const char *mlir_word(mlir_scanner *in, const char *what);
/* A name such as %0 or ^bb0, with its sigil. */
const char *mlir_name(mlir_scanner *in, char sigil, const char *what);
const char *mlir_string(mlir_scanner *in);
/* What stands between the quotes, where it lies. */
mlir_span mlir_raw_string(mlir_scanner *in);
const char *mlir_word_or_string(mlir_scanner *in, const char *what);
mlir_number mlir_read_number(mlir_scanner *in);
/* Decimal digits alone, so that 0xf32 starts with the size 0. */
int64_t mlir_natural(mlir_scanner *in, const char *what);

/* Steps over one word, string or character. */
void mlir_skip_one(mlir_scanner *in);
/* Steps over an opening bracket and all up to its partner. */
void mlir_skip_brackets(mlir_scanner *in);
/* What has been read since `start`. */
const char *mlir_text_since(const mlir_scanner *in, const char *start);
