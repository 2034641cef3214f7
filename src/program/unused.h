/* Exporters and graph editors leave nodes and weights behind that no output depends on. They are
 * dropped before anything looks at them, so they may be of any operator and dtype. */
#pragma once

#include "program/program.h"

/* Returns, for each value, whether the outputs depend on it.
 * Requires: the program has its nodes, in any order, and its outputs.
 * Ensures:  the nodes that remain keep their order and their positions. Linear. */
const bool *fus_drop_unused_nodes(fus_program *program);
