/* Options. A field that is zero is not set; fus_resolve_options fills it in. */
#pragma once

#include "fuse/modes.h"
#include "ir/precision.h"
#include "target/targets.h"

#include <limits.h>
#include <stdbool.h>

struct fus_options {
    const fus_target *target;
    int threads;
    bool fast, strict;
    fus_rounded_factors rounded_factors;
    fus_fusion_modes modes;
    char entry[PATH_MAX];
    int grid[3];
    char cache_dir[PATH_MAX]; /* Stays empty if the user has no home directory. */
    uint32_t candidate;       /* Which schedule each kernel takes, by price: 0 but in tests. */
    fus_target_settings of;
    uint32_t given; /* A bit for each option that was set by name, by its index. */
};

typedef fus_status fus_option_setter(fus_options *options, const char *text, fus_error *error);

typedef struct {
    const char *name;
    fus_option_setter *set;
    const char *value, *help; /* As a flag, if it has help. A switch has no value. */
} fus_option;

/* The common options, then those of each target, whose row goes to *owner. NULL past the last. */
const fus_option *fus_option_at(int index, const fus_target **owner);
fus_status fus_set_option(fus_options *options, const char *name, const char *value,
                          fus_error *error);
/* Takes what is not set from the environment, or else the defaults. */
fus_status fus_resolve_options(fus_options *options, fus_error *error);

/* For targets: */

fus_status fus_parse_path(const char *text, char path[PATH_MAX], fus_error *error);
fus_status fus_parse_count(const char *text, int most, int *count, fus_error *error);
/* Calls the setter if the variable is set and not empty. */
fus_status fus_set_from_environment(fus_options *options, const char *variable,
                                    fus_option_setter *set, fus_error *error);
