#include "tools/sample_shapes.h"

#include "base/writer.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    const char *name;
    int64_t extent;     /* Or FUS_UNKNOWN. */
    const char *source; /* The given input that settles it, or NULL. */
    bool is_needed;
} dimension;

typedef struct {
    fus_arena *arena;
    const fus_sizes *sizes;
    FUS_LIST(dimension) dimensions;
} sizing;

static dimension *find(sizing *self, const char *name)
{
    for (uint32_t i = 0; i < self->dimensions.count; i++)
        if (strcmp(self->dimensions.items[i].name, name) == 0)
            return &self->dimensions.items[i];
    return NULL;
}

/* INPUT.AXIS names any open axis, and so can part it from others that the model labels alike. */
static const char *name_of(const sizing *self, const fus_port *port, int axis)
{
    const char *place = fus_format(self->arena, "%s.%d", port->name, axis);
    for (uint32_t i = 0; i < self->sizes->named.count; i++)
        if (strcmp(self->sizes->named.items[i].name, place) == 0)
            return place;
    return port->dim_names[axis] ? port->dim_names[axis] : place;
}

/* The dimension of an open axis, which is listed at its first mention. */
static dimension *dimension_of(sizing *self, const fus_port *port, int axis)
{
    const char *name = name_of(self, port, axis);
    dimension *found = find(self, name);
    if (found)
        return found;
    FUS_PUSH(self->arena, self->dimensions, (dimension){.name = name, .extent = FUS_UNKNOWN});
    return &self->dimensions.items[self->dimensions.count - 1];
}

static void note_dimensions(sizing *self, const fus_port *port, const fus_tensor *given)
{
    for (int axis = 0; axis < port->rank; axis++) {
        if (port->shape[axis] != FUS_UNKNOWN)
            continue;
        dimension *dim = dimension_of(self, port, axis);
        dim->is_needed |= fus_is_sampled(port, given);
        if (given->dtype != FUS_NO_DTYPE && given->rank == port->rank && !dim->source) {
            dim->extent = given->shape[axis];
            dim->source = port->name;
        }
    }
}

static const char *list_names(const sizing *self, bool only_unsized)
{
    fus_writer names = {.arena = self->arena};
    for (uint32_t i = 0; i < self->dimensions.count; i++) {
        const dimension *dim = &self->dimensions.items[i];
        if (!only_unsized || (dim->is_needed && dim->extent == FUS_UNKNOWN))
            fus_write(&names, "%s'%s'", names.length ? ", " : "", dim->name);
    }
    return fus_text(&names);
}

static fus_status apply_size(sizing *self, const fus_named_size *size, fus_error *error)
{
    dimension *dim = find(self, size->name);
    if (!dim)
        return fus_fail(error, FUS_INVALID, "unknown dimension '%s'; the model leaves open %s",
                        size->name, self->dimensions.count ? list_names(self, false) : "none");
    if (dim->source && dim->extent != size->extent)
        return fus_fail(error, FUS_INVALID,
                        "--dim makes '%s' %" PRId64 ", but in input '%s' it is %" PRId64, dim->name,
                        size->extent, dim->source, dim->extent);
    dim->extent = size->extent;
    return FUS_OK;
}

static fus_status shape_of(sizing *self, const fus_port *port, int64_t otherwise, fus_shape *shape,
                           fus_error *error)
{
    if (port->rank == FUS_UNKNOWN)
        return fus_fail(error, FUS_INVALID, "input '%s' has no declared rank; give it with --input",
                        port->name);
    shape->rank = port->rank;
    for (int axis = 0; axis < port->rank; axis++) {
        int64_t *extent = &shape->dims[axis];
        *extent = port->shape[axis];
        if (*extent == FUS_UNKNOWN)
            *extent = dimension_of(self, port, axis)->extent;
        if (*extent == FUS_UNKNOWN)
            *extent = otherwise;
        if (*extent == FUS_UNKNOWN)
            return fus_fail(error, FUS_INVALID,
                            "input '%s' needs a size; the model leaves open %s: "
                            "use --dim NAME=N, --default-dim N or --input NAME=FILE",
                            port->name, list_names(self, true));
    }
    if (!fus_shape_is_valid(shape))
        return fus_fail(error, FUS_INVALID,
                        "input '%s': shape %s is too large: the limit is 2^56 elements", port->name,
                        fus_shape_text(self->arena, shape));
    return FUS_OK;
}

fus_status fus_sample_shapes(fus_arena *arena, const fus_model *model, const fus_sizes *sizes,
                             const fus_tensor *inputs, fus_shape *shapes, fus_error *error)
{
    sizing self = {.arena = arena, .sizes = sizes};
    size_t count = fus_model_input_count(model);
    for (size_t i = 0; i < count; i++)
        note_dimensions(&self, fus_model_input(model, i), &inputs[i]);
    for (uint32_t i = 0; i < sizes->named.count; i++)
        FUS_TRY(apply_size(&self, &sizes->named.items[i], error));
    for (size_t i = 0; i < count; i++)
        if (fus_is_sampled(fus_model_input(model, i), &inputs[i]))
            FUS_TRY(
                shape_of(&self, fus_model_input(model, i), sizes->otherwise, &shapes[i], error));
    return FUS_OK;
}
