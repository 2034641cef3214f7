/* All that the command shows passes through here, so no control character in a name gets out. */
#pragma once

#include "base/arena.h"

/* Says what is under way, in place of what was, if standard error is a terminal. */
void show_progress(const char *format, ...) FUS_PRINTF(1, 2);

/* To standard output. */
fus_status print_report(fus_arena *arena, const char *text, fus_error *error);
/* "fusile: LABEL: MESSAGE" to standard error. Needs no guard. */
void print_diagnostic(const char *label, const char *message);
