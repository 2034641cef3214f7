#include "arguments.h"

#include "base/integer.h"
#include "target/options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

typedef struct {
    const char *name;
    char letter;
    const char *value, *help;
} flag_row;

static flag_row row_of(fus_arena *arena, flag which)
{
#define AS_ROW(id, ...) {__VA_ARGS__},
    static const flag_row own[] = {FLAGS(AS_ROW)};
#undef AS_ROW
    if (which < FIRST_OPTION)
        return own[which];
    const fus_option *option = fus_option_at((int)(which - FIRST_OPTION), &(const fus_target *){0});
    char *name = fus_format(arena, "%s", option->name);
    for (char *bar = name; (bar = strchr(bar, '_'));)
        *bar = '-';
    return (flag_row){name, 0, option->value, option->help};
}

/* Abbreviations are not accepted, as getopt_long would: each new flag could break a script. */
static bool spells(const char *word, const flag_row *row, const char **attached_value)
{
    if (word[1] != '-') {
        *attached_value = word[2] ? word + 2 : NULL;
        return word[1] == row->letter;
    }
    const char *name = word + 2;
    size_t length = strcspn(name, "=");
    *attached_value = name[length] ? name + length + 1 : NULL;
    return length == strlen(row->name) && strncmp(name, row->name, length) == 0;
}

/* Leaves *words at the last word that the flag uses. */
static fus_status parse_flag(fus_arena *arena, char *const **words, uint32_t allowed,
                             arguments *parsed, fus_error *error)
{
    FUS_EACH_BIT (which, allowed) {
        const flag_row *row = (flag_row[]){row_of(arena, which)};
        const char *value = NULL;
        if (!spells(**words, row, &value))
            continue;
        if (value && !row->value)
            return fus_fail(error, FUS_INVALID, "--%s takes no value", row->name);
        if (!value)
            value = row->value ? *++*words : "1";
        if (!value || !*value)
            return fus_fail(error, FUS_INVALID, "--%s needs a value: %s", row->name, row->value);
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
        const flag_row *row = (flag_row[]){row_of(writer->arena, which)};
        char letter = row->letter;
        const char *usage = fus_format(writer->arena, "%s--%s %s",
                                       letter ? fus_format(writer->arena, "-%c, ", letter) : "",
                                       row->name, row->value ? row->value : "");
        fus_line(writer, "  %-21s%s", usage, row->help);
    }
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
                        row_of(NULL, which).name, text, least);
    if (errno)
        return fus_fail(error, FUS_INVALID, "--%s: %s is too large", row_of(NULL, which).name,
                        text);
    return FUS_OK;
}
