/* The enums of fusile/hfusion.h, as data. */
#pragma once

#include "base/arena.h"

#include <fusile/hfusion.h>

typedef struct {
    int value;
    const char *name, *mnemonic;
} fus_enum_member;

typedef struct {
    const char *name;
    const fus_enum_member *members; /* The last has no name. */
} fus_enum_type;

/* Indexed by fus_enum. The last has no name. */
extern const fus_enum_type fus_enum_types[];

/* The enum that an attribute such as "round_mode" holds, or -1. */
int fus_enum_keyed(const char *key);
/* "greedy or tidy". */
const char *fus_enum_choices(fus_arena *arena, fus_enum type);
