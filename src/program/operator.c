#include "program/operator.h"

#include <string.h>

const fus_slot_rule fus_slots_x[] = {{"X", FUS_T}, {0}};
const fus_slot_rule fus_slots_ab[] = {{"A", FUS_T}, {"B", FUS_T}, {0}};

const fus_operator *fus_find_operator(const char *domain, const char *name, int64_t opset)
{
    /* An operator's rows stand in the order of their opsets. */
    const fus_operator *found = NULL;
    for (const fus_family *family = fus_families; family->title && !found; family++)
        for (const fus_operator *row = family->rows; row->name; row++)
            if (strcmp(row->name, name) == 0 &&
                strcmp(row->domain ? row->domain : "", domain) == 0 &&
                (!found || row->since <= opset))
                found = row;
    return found;
}

const fus_slot_rule *fus_slot_at(const fus_slot_rule *slots, uint32_t index)
{
    for (uint32_t i = 0; slots[i].name; i++)
        if (i == index || (slots[i].form & FUS_VARIADIC))
            return &slots[i];
    return NULL;
}

const fus_slot_rule *fus_output_slots(const fus_operator *row)
{
    static const fus_slot_rule usual[] = {{"Y", FUS_T}, {0}};
    return row->outputs ? row->outputs : usual;
}

const char *fus_dtypes_text(fus_arena *arena, fus_dtypes dtypes)
{
#define AS_DTYPE(id, ...) FUS_##id,
    static const fus_dtype all[] = {FUS_DTYPES(AS_DTYPE)};
#undef AS_DTYPE
    fus_writer writer = {.arena = arena};
    fus_dtypes left = dtypes & ~(FUS_T | FUS_U | FUS_OPTIONAL | FUS_VARIADIC);
    for (const fus_dtype *dtype = all; left; dtype++) {
        if (!(left >> *dtype & 1))
            continue;
        left ^= UINT64_C(1) << *dtype;
        const char *separator = left ? ", " : " or ";
        fus_write(&writer, "%s%s", writer.length ? separator : "", fus_dtype_name(*dtype));
    }
    return fus_text(&writer);
}

int fus_word_position(const char *words, const char *word)
{
    size_t wanted = strlen(word);
    for (int position = 0; words && *words; position++) {
        size_t length = strcspn(words, " ");
        if (length == wanted && memcmp(words, word, length) == 0)
            return position;
        words += length + (words[length] == ' ');
    }
    return -1;
}

int64_t fus_peek_int(const fus_call *node, const char *name, int64_t fallback)
{
    const fus_attribute *attribute = fus_find_attribute(node, name);
    if (!attribute)
        return fallback;
    return attribute->kind == FUS_HOLDS_INTS && attribute->count == 1 ? attribute->ints[0] : 0;
}

int64_t fus_dtype_from_to(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)slot;
    return fus_peek_int(node, "to", declared);
}

int64_t fus_dtype_from_dtype(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)slot;
    return fus_peek_int(node, "dtype", declared);
}

bool fus_takes_open_sizes(const fus_operator *row)
{
    /* Of the tables that start at or before the row, its own is the last. */
    const fus_family *own = NULL;
    for (const fus_family *family = fus_families; family->title; family++)
        if ((uintptr_t)family->rows <= (uintptr_t)row &&
            (!own || (uintptr_t)family->rows > (uintptr_t)own->rows))
            own = family;
    return own && own->takes_open_sizes;
}
