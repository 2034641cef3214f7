/* A kernel that attends is one routine, on tiles of its rows. */
#pragma once

#include "target/cpu/schedule/tiling.h"

/* There is only one. */
fus_schedule fus_attention_schedule(const fus_kernel *kernel);
void fus_arrange_attention(fus_tiling *tiling, fus_arena *arena);
