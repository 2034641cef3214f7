/* What `fusile explain` says of a module. */
#pragma once

#include "target/ascend/target.h"

fus_report ascend_report(const fus_plan *plan);

/* One line: the launch's role, and the model's operators that it is part of. It ends in no
 * backslash, whatever they are called. */
const char *ascend_launch_title(const ascend_launch *launch, fus_arena *arena);
