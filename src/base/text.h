/* Names in a model are arbitrary bytes. This reads them as text. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

#define FUS_REPLACEMENT_CHARACTER 0xfffd

/* Decodes the UTF-8 character at *text, which is not the terminator, and steps past it. A byte that
 * starts no well-formed character reads as FUS_REPLACEMENT_CHARACTER. */
uint32_t fus_next_character(const char **text);

/* Whether a terminal might act on the character instead of showing it. */
static inline bool fus_is_control(uint32_t character)
{
    return character < 0x20 || (character >= 0x7f && character < 0xa0);
}

/* The text with control characters and stray bytes spelt as \xNN, but for those in `kept`. */
const char *fus_printable(fus_arena *arena, const char *text, const char *kept);
