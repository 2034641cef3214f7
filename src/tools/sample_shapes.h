/* The shapes of made-up inputs. */
#pragma once

#include "ir/shape.h"
#include "tools/sample.h"

static inline bool fus_is_sampled(const fus_port *port, const fus_tensor *given)
{
    return given->dtype == FUS_NO_DTYPE && !port->is_optional;
}

/* Sets shapes[i] for each input that is sampled. One message names every dimension left open. */
fus_status fus_sample_shapes(fus_arena *arena, const fus_model *model, const fus_sizes *sizes,
                             const fus_tensor *inputs, fus_shape *shapes, fus_error *error);

/* The entry that names an axis, or NULL. */
fus_named_size *fus_size_of_axis(fus_arena *arena, const fus_sizes *sizes, const fus_port *port,
                                 int axis);
bool fus_has_ranges(const fus_sizes *sizes);
/* Adds a default range for each dimension that nothing else gives a size. */
void fus_add_default_ranges(fus_arena *arena, const fus_model *model, fus_sizes *sizes,
                            const fus_tensor *inputs);
