/* Holding one node to its row of the operator table. */
#pragma once

#include "program/program.h"

/* Finds the node's row, or notes what is lacking: the operator, its opset, or an attribute. */
void fus_bind_operator(fus_program *program, fus_call *node);

/* Checks that a bound node has the slots and attributes that its row requires, and no others. */
fus_status fus_check_slots(fus_program *program, const fus_call *node, fus_error *error);

/* Checks the slots, dtypes and attribute names of a bound node, and gives its results their dtypes.
 * Requires: its operands have theirs, or FUS_NO_DTYPE because something is lacking. */
fus_status fus_check_signature(fus_program *program, const fus_call *node, fus_error *error);
