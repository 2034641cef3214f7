#include "arguments.h"

#include "base/integer.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define AS_ROW(id, ...) {__VA_ARGS__},
static const struct {
    const char *name;
    char letter;
    const char *value, *help;
} flags[] = {FLAGS(AS_ROW)};
#undef AS_ROW

/* Abbreviations are not accepted, as getopt_long would: each new flag could break a script. */
static bool spells(const char *word, flag which, const char **attached_value)
{
    if (word[1] != '-') {
        *attached_value = word[2] ? word + 2 : NULL;
        return word[1] == flags[which].letter;
    }
    const char *name = word + 2;
    size_t length = strcspn(name, "=");
    *attached_value = name[length] ? name + length + 1 : NULL;
    return length == strlen(flags[which].name) && strncmp(name, flags[which].name, length) == 0;
}

/* Leaves *words at the last word that the flag uses. */
static fus_status parse_flag(fus_arena *arena, char *const **words, uint32_t allowed,
                             arguments *parsed, fus_error *error)
{
    FUS_EACH_BIT (which, allowed) {
        const char *value = NULL;
        if (!spells(**words, which, &value))
            continue;
        if (value && !flags[which].value)
            return fus_fail(error, FUS_INVALID, "--%s takes no value", flags[which].name);
        if (!value)
            value = flags[which].value ? *++*words : "1";
        if (!value || !*value)
            return fus_fail(error, FUS_INVALID, "--%s needs a value: %s", flags[which].name,
                            flags[which].value);
        FUS_PUSH(arena, parsed->values[which], value);
        return FUS_OK;
    }
    return fus_fail(error, FUS_INVALID, "unknown flag '%s'; --help lists those of this command",
                    **words);
}

fus_status parse_arguments(fus_arena *arena, char *const *words, uint32_t allowed,
                           arguments *parsed, fus_error *error)
{
    for (bool flags_ended = false; *words; words++) {
        const char *word = *words;
        if (flags_ended || word[0] != '-' || !word[1])
            FUS_PUSH(arena, parsed->operands, word);
        else if (strcmp(word, "--") == 0)
            flags_ended = true;
        else
            FUS_TRY(parse_flag(arena, &words, allowed, parsed, error));
    }
    return FUS_OK;
}

void describe_flags(fus_writer *writer, uint32_t allowed)
{
    FUS_EACH_BIT (which, allowed) {
        char letter = flags[which].letter;
        const char *usage = fus_format(
            writer->arena, "%s--%s %s", letter ? fus_format(writer->arena, "-%c, ", letter) : "",
            flags[which].name, flags[which].value ? flags[which].value : "");
        fus_line(writer, "  %-21s%s", usage, flags[which].help);
    }
}

const char *flag_name(flag which)
{
    return flags[which].name;
}

const char *flag_value(const arguments *parsed, flag which)
{
    const word_list *values = &parsed->values[which];
    return values->count ? values->items[values->count - 1] : NULL;
}

fus_status parse_count(flag which, const char *text, int64_t least, int64_t *count,
                       fus_error *error)
{
    char *end = NULL;
    errno = 0;
    *count = strtoimax(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || *count < least)
        return fus_fail(error, FUS_INVALID, "--%s: '%s' is not a whole number from %" PRId64 " up",
                        flags[which].name, text, least);
    if (errno)
        return fus_fail(error, FUS_INVALID, "--%s: %s is too large", flags[which].name, text);
    return FUS_OK;
}
