#include "base/text.h"

#include "base/writer.h"

#include <string.h>

uint32_t fus_next_character(const char **text)
{
    static const uint32_t smallest_of_length[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)(*text)++;
    int length = __builtin_clz(~((uint32_t)bytes[0] << 24));
    if (length == 0)
        return bytes[0];
    if (length == 1 || length > 4)
        return FUS_REPLACEMENT_CHARACTER;

    uint32_t character = bytes[0] & 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return FUS_REPLACEMENT_CHARACTER;
        character = character << 6 | (bytes[i] & 0x3f);
    }
    bool is_surrogate = character >= 0xd800 && character < 0xe000;
    if (character < smallest_of_length[length] || character > 0x10ffff || is_surrogate)
        return FUS_REPLACEMENT_CHARACTER;
    *text += length - 1;
    return character;
}

const char *fus_printable(fus_arena *arena, const char *text, const char *kept)
{
    fus_writer writer = {.arena = arena};
    const char *unwritten = text;
    while (*text) {
        const char *start = text;
        if (fus_is_shown(fus_next_character(&text)) || strchr(kept, *start))
            continue;
        fus_write(&writer, "%.*s", (int)(start - unwritten), unwritten);
        for (unwritten = start; unwritten < text; unwritten++)
            fus_write(&writer, "\\x%02x", (unsigned char)*unwritten);
    }
    fus_write(&writer, "%s", unwritten);
    return fus_text(&writer);
}

const char *fus_c_string(fus_arena *arena, const char *text)
{
    fus_writer writer = {.arena = arena};
    fus_write(&writer, "\"");
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at == '"' || *at == '\\')
            fus_write(&writer, "\\%c", *at);
        else /* A star could open or close a comment, and a question mark start a trigraph. */
            fus_write(&writer, *at < ' ' || *at > '~' || strchr("*?", *at) ? "\\%03o" : "%c", *at);
    }
    fus_write(&writer, "\"");
    return writer.text;
}
