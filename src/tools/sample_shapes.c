#include "tools/sample_shapes.h"

#include "base/integer.h"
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

/* The last mention counts. */
static fus_named_size *find_size(const fus_sizes *sizes, const char *name)
{
    for (uint32_t i = sizes->named.count; i-- > 0;)
        if (strcmp(sizes->named.items[i].range.name, name) == 0)
            return &sizes->named.items[i];
    return NULL;
}

/* INPUT.AXIS names any open axis, and so can part it from others that the model labels alike. */
static const char *name_of(fus_arena *arena, const fus_sizes *sizes, const fus_port *port, int axis)
{
    const char *place = fus_format(arena, "%s.%d", port->name, axis);
    return port->dim_names[axis] && !find_size(sizes, place) ? port->dim_names[axis] : place;
}

fus_named_size *fus_size_of_axis(fus_arena *arena, const fus_sizes *sizes, const fus_port *port,
                                 int axis)
{
    return port->shape[axis] == FUS_UNKNOWN ? find_size(sizes, name_of(arena, sizes, port, axis))
                                            : NULL;
}

bool fus_has_ranges(const fus_sizes *sizes)
{
    for (uint32_t i = 0; i < sizes->named.count; i++)
        if (sizes->named.items[i].range.lowest != sizes->named.items[i].range.highest)
            return true;
    return false;
}

/* The dimension of an open axis, which is listed at its first mention. */
static dimension *dimension_of(sizing *self, const fus_port *port, int axis)
{
    const char *name = name_of(self->arena, self->sizes, port, axis);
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

static fus_status apply_size(sizing *self, const fus_dimension *size, fus_error *error)
{
    dimension *dim = find(self, size->name);
    if (!dim)
        return fus_fail(error, FUS_INVALID, "unknown dimension '%s'; the model leaves open %s",
                        size->name, self->dimensions.count ? list_names(self, false) : "none");
    if (size->lowest < 0 || size->lowest > size->highest)
        return fus_fail(error, FUS_INVALID,
                        "dimension '%s': found the range %" PRId64 ":%" PRId64
                        "; expected 0 <= MIN <= MAX",
                        dim->name, size->lowest, size->highest);
    if (size->lowest < size->highest && size->highest > FUS_MAX_ELEMENTS)
        return fus_fail(error, FUS_INVALID, "dimension '%s': its range goes beyond 2^56",
                        dim->name);
    if (dim->source && size->lowest == size->highest && dim->extent != size->lowest)
        return fus_fail(error, FUS_INVALID,
                        "--dim makes '%s' %" PRId64 ", but in input '%s' it is %" PRId64, dim->name,
                        size->lowest, dim->source, dim->extent);
    if (!dim->source)
        dim->extent = fus_clamp(1, size->lowest, size->highest);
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

static sizing list_dimensions(fus_arena *arena, const fus_model *model, const fus_sizes *sizes,
                              const fus_tensor *inputs)
{
    sizing self = {.arena = arena, .sizes = sizes};
    for (size_t i = 0; i < fus_model_input_count(model); i++)
        note_dimensions(&self, fus_model_input(model, i), &inputs[i]);
    return self;
}

void fus_add_default_ranges(fus_arena *arena, const fus_model *model, fus_sizes *sizes,
                            const fus_tensor *inputs)
{
    /* The more there are, the shorter each is, so that together they hold about 2^18 shapes. */
    enum { BITS_OF_ONE = 9, BITS_OF_ALL = 18 };
    const sizing self = list_dimensions(arena, model, sizes, inputs);
    const uint32_t first = sizes->named.count;
    for (uint32_t i = 0; sizes->otherwise == FUS_UNKNOWN && i < self.dimensions.count; i++) {
        const dimension *dim = &self.dimensions.items[i];
        if (dim->is_needed && !dim->source && !find_size(sizes, dim->name))
            FUS_PUSH(arena, sizes->named,
                     (fus_named_size){{.name = dim->name}, .is_default = true});
    }
    for (uint32_t i = first; i < sizes->named.count; i++)
        sizes->named.items[i].range.highest =
            INT64_C(1) << fus_min(BITS_OF_ONE, BITS_OF_ALL / (sizes->named.count - first));
}

fus_status fus_sample_shapes(fus_arena *arena, const fus_model *model, const fus_sizes *sizes,
                             const fus_tensor *inputs, fus_shape *shapes, fus_error *error)
{
    sizing self = list_dimensions(arena, model, sizes, inputs);
    size_t count = fus_model_input_count(model);
    for (uint32_t i = 0; i < sizes->named.count; i++)
        FUS_TRY(apply_size(&self, &sizes->named.items[i].range, error));
    for (size_t i = 0; i < count; i++)
        if (fus_is_sampled(fus_model_input(model, i), &inputs[i]))
            FUS_TRY(
                shape_of(&self, fus_model_input(model, i), sizes->otherwise, &shapes[i], error));
    return FUS_OK;
}
