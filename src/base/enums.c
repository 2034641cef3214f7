#include "base/enums.h"

#include "base/integer.h"
#include "base/writer.h"

#define AS_MEMBER(constant, number, name, mnemonic) {constant, name, mnemonic},
#define AS_TYPE(id, name) {name, (const fus_enum_member[]){FUS_##id##_MEMBERS(AS_MEMBER){0}}},
const fus_enum_type fus_enum_types[] = {FUS_ENUMS(AS_TYPE){0}};

/* Not tolower, which depends on the locale. */
static int lower_case(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static bool is_spelling_of(const char *word, const char *known)
{
    for (;; word++, known++) {
        while (*word == '_')
            word++;
        while (*known == '_')
            known++;
        if (!*word || lower_case(*word) != lower_case(*known))
            return *word == *known;
    }
}

static const fus_enum_member *members_of(fus_enum type)
{
    static const fus_enum_member none = {0};
    bool is_known = (unsigned)type < (unsigned)FUS_COUNT(fus_enum_types) - 1;
    return is_known ? fus_enum_types[type].members : &none;
}

static const fus_enum_member *member_numbered(fus_enum type, int value)
{
    const fus_enum_member *member = members_of(type);
    while (member->name && member->value != value)
        member++;
    return member;
}

const char *fus_enum_name(fus_enum type, int value)
{
    return member_numbered(type, value)->name;
}

const char *fus_enum_mnemonic(fus_enum type, int value)
{
    return member_numbered(type, value)->mnemonic;
}

int fus_enum_value(fus_enum type, const char *word)
{
    for (const fus_enum_member *member = members_of(type); word && member->name; member++)
        if (is_spelling_of(word, member->name) || is_spelling_of(word, member->mnemonic))
            return member->value;
    return -1;
}

int fus_enum_keyed(const char *key)
{
    for (int type = 0; fus_enum_types[type].name; type++)
        if (is_spelling_of(key, fus_enum_types[type].name))
            return type;
    return -1;
}

const char *fus_enum_choices(fus_arena *arena, fus_enum type)
{
    fus_writer text = {.arena = arena};
    for (const fus_enum_member *member = members_of(type); member->name; member++) {
        const char *separator = member[1].name ? ", " : " or ";
        fus_write(&text, "%s%s", text.length ? separator : "", member->mnemonic);
    }
    return fus_text(&text);
}
