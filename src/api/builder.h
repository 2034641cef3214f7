/* What the builder does for the Python binding alone. */
#pragma once

#include "fusile/fusile.h"

/* The latest node, a Scan or a Loop, takes the `count` nodes before it as its body. The last of
 * those give its results: a Loop's condition, and one for each output. Its arguments come from the
 * nodes just before the body, one for each input. Nothing outside a body may read a value that is
 * made in it. */
void fus_builder_body(fus_builder *builder, size_t count);
