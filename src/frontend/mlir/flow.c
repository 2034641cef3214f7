#include "frontend/mlir/flow.h"

/* Values as lists of parts */

static mlir_ids parts_of(mlir_converter *converter, mlir_knowns values)
{
    mlir_ids parts = {0};
    for (uint32_t i = 0; i < values.count; i++) {
        const mlir_view *view = values.items[i].view;
        FUS_PUSH(converter->arena, parts, view ? view->offset : values.items[i].id);
        for (int axis = 0; view && axis < view->rank; axis++) {
            FUS_PUSH(converter->arena, parts, view->sizes[axis]);
            FUS_PUSH(converter->arena, parts, view->strides[axis]);
        }
    }
    return parts;
}

/* Values like these, of other parts. A view's type then says what bounds it. */
static mlir_knowns from_parts(mlir_converter *converter, mlir_knowns like,
                              const fus_value_id *parts)
{
    mlir_knowns values = {0};
    for (uint32_t i = 0; parts && i < like.count; i++) {
        mlir_known value = {*parts++};
        if (like.items[i].view) {
            mlir_view view = {like.items[i].view->buffer, like.items[i].view->rank, value.id};
            for (int axis = 0; axis < view.rank; axis++) {
                view.sizes[axis] = *parts++;
                view.strides[axis] = *parts++;
                view.bounds[axis] = FUS_UNKNOWN;
            }
            value = (mlir_known){.view = MLIR_KEEP(converter->arena, mlir_view, view)};
        }
        FUS_PUSH(converter->arena, values, value);
    }
    return values;
}

/* They have the same types. */
static bool are_alike(mlir_converter *converter, mlir_knowns a, mlir_knowns b)
{
    for (uint32_t i = 0; i < a.count && !mlir_rejected(converter); i++) {
        const mlir_view *first = a.items[i].view, *second = b.items[i].view;
        if (first && (first->buffer != second->buffer || first->rank != second->rank))
            mlir_reject(converter, FUS_UNSUPPORTED,
                        "Fusile does not support a memref that may refer to either of two buffers");
    }
    return !mlir_rejected(converter);
}

/* Buffers */

enum { BUFFER_PARTS = 2 };

#define PART(buffer, part) (*((part) ? &(buffer).writers : &(buffer).contents))

mlir_buffer *mlir_save_buffers(mlir_converter *converter)
{
    return fus_copy(converter->arena, converter->buffers.items, converter->buffers.count,
                    sizeof(mlir_buffer));
}

void mlir_drop_buffers(mlir_converter *converter, uint32_t count, mlir_knowns values)
{
    for (uint32_t i = 0; i < values.count; i++)
        if (values.items[i].view && values.items[i].view->buffer >= count)
            mlir_reject(converter, FUS_UNSUPPORTED,
                        "Fusile does not support yielding a memref that the region allocates");
    if (!mlir_rejected(converter))
        converter->buffers.count = count;
}

/* Branches */

mlir_knowns mlir_select(mlir_converter *converter, fus_value_id condition, mlir_knowns if_true,
                        mlir_knowns if_false)
{
    if (!are_alike(converter, if_true, if_false))
        return if_true;
    const mlir_ids parts = parts_of(converter, if_true), others = parts_of(converter, if_false);
    for (uint32_t i = 0; i < parts.count; i++) {
        if (!converter->loops.space.index)
            parts.items[i] = mlir_match(converter, parts.items[i], others.items[i]);
        parts.items[i] =
            MLIR_EMIT(converter, "hfusion.select", condition, parts.items[i], others.items[i]);
    }
    return from_parts(converter, if_true, parts.items);
}

static fus_value_id join_part(mlir_converter *converter, fus_value_id condition,
                              const mlir_branch sides[2], fus_value_id first, fus_value_id second)
{
    if (first.index == second.index)
        return first;
    fus_value_id inputs[] = {condition, first, second};
    const bool varies = mlir_any_varies(converter, inputs, FUS_COUNT(inputs));
    const mlir_scope outer = converter->scope;
    for (int side = 0; varies && side < 2; side++) {
        converter->scope = sides[side].scope;
        inputs[1 + side] = mlir_spread(converter, inputs[1 + side]);
    }
    converter->scope = outer;
    return mlir_emit_for_all(converter, "If", inputs, FUS_COUNT(inputs), varies);
}

mlir_knowns mlir_join(mlir_converter *converter, fus_value_id condition, const mlir_branch sides[2])
{
    if (!are_alike(converter, sides[0].values, sides[1].values))
        return sides[0].values;
    for (uint32_t b = 0; b < converter->buffers.count; b++) {
        mlir_buffer *buffer = &converter->buffers.items[b];
        buffer->is_written |= sides[0].buffers[b].is_written;
        for (int part = 0; part < BUFFER_PARTS; part++)
            PART(*buffer, part) =
                join_part(converter, condition, sides, PART(sides[0].buffers[b], part),
                          PART(sides[1].buffers[b], part));
    }
    const mlir_ids parts = parts_of(converter, sides[0].values);
    const mlir_ids others = parts_of(converter, sides[1].values);
    for (uint32_t i = 0; i < parts.count; i++)
        parts.items[i] = join_part(converter, condition, sides, parts.items[i], others.items[i]);
    return from_parts(converter, sides[0].values, parts.items);
}

/* Loops */

/* It stays a copy of x unless the loop lists it. */
static fus_value_id new_argument(mlir_converter *converter, fus_value_id x)
{
    return x.index ? mlir_emit_for_all(converter, "Identity", &x, 1, mlir_varies(converter, x)) : x;
}

mlir_loop mlir_open_loop(mlir_converter *converter, mlir_knowns initial)
{
    fus_arena *kept = &converter->program->arena;
    if (converter->loops.space.index)
        mlir_reject(converter, FUS_UNSUPPORTED,
                    "Fusile does not support a loop in the body of a linalg operator");
    mlir_loop loop = {new_argument(converter, mlir_index(converter, 0)), .outer = converter->scope,
                      .initial = parts_of(converter, initial),
                      .buffer_count = converter->buffers.count,
                      .before = mlir_save_buffers(converter)};
    FUS_PUSH(kept, loop.arguments, loop.trip);
    FUS_PUSH(kept, loop.arguments, new_argument(converter, mlir_truth(converter, true)));
    for (fus_value_id *part = loop.initial.items; part != FUS_END(loop.initial); part++) {
        *part = mlir_spread(converter, *part);
        FUS_PUSH(kept, loop.arguments, new_argument(converter, *part));
    }
    loop.carried = from_parts(converter, initial, loop.arguments.items + 2);

    /* Which buffers the body writes is not known yet. */
    for (mlir_buffer *b = converter->buffers.items; b != FUS_END(converter->buffers); b++)
        b->contents = b->port ? b->contents : mlir_spread(converter, b->contents);
    loop.initial_buffers = mlir_save_buffers(converter);
    for (mlir_buffer *b = converter->buffers.items; b != FUS_END(converter->buffers); b++)
        for (int part = 0; part < BUFFER_PARTS; part++)
            PART(*b, part) = new_argument(converter, PART(*b, part));
    loop.buffer_arguments = mlir_save_buffers(converter);
    converter->scope =
        (mlir_scope){fus_new_value(converter->program, "body").index, .active = loop.outer.active};
    return loop;
}

typedef FUS_LIST(fus_value_id *) destinations;

/* Adds the buffers that have changed to what is carried, and returns where their last values go. */
static destinations carry_buffers(mlir_converter *converter, mlir_loop *loop, mlir_ids *results)
{
    fus_arena *kept = &converter->program->arena;
    destinations changed = {0};
    for (uint32_t b = 0; b < loop->buffer_count; b++) {
        for (int part = 0; part < BUFFER_PARTS; part++) {
            fus_value_id *now = &PART(converter->buffers.items[b], part);
            const fus_value_id argument = PART(loop->buffer_arguments[b], part);
            if (now->index == argument.index) {
                *now = PART(loop->before[b], part);
                continue;
            }
            FUS_PUSH(converter->arena, loop->initial, PART(loop->initial_buffers[b], part));
            FUS_PUSH(kept, loop->arguments, argument);
            FUS_PUSH(kept, *results, *now);
            FUS_PUSH(converter->arena, changed, now);
        }
    }
    return changed;
}

static mlir_ids emit_loop(mlir_converter *converter, const mlir_loop *loop, mlir_ids results,
                          mlir_loop_control control)
{
    fus_program *program = converter->program;
    const uint32_t body = converter->scope.block;
    mlir_ids inputs = {0}, outputs = {0};
    FUS_PUSH(converter->arena, inputs, control.most_trips);
    FUS_PUSH(converter->arena, inputs, control.starts);
    for (uint32_t i = 0; i < loop->initial.count; i++)
        FUS_PUSH(converter->arena, inputs, loop->initial.items[i]);
    converter->scope = loop->outer;
    for (uint32_t i = 0; i < loop->initial.count; i++) {
        const bool varies = mlir_varies(converter, loop->initial.items[i]);
        FUS_PUSH(converter->arena, outputs,
                 i == 0 ? mlir_emit_for_all(converter, "Loop", inputs.items, inputs.count, varies)
                        : mlir_another_output_for_all(converter, varies));
    }
    fus_call *node = &program->nodes.items[converter->latest];
    node->body = (fus_block){
        body, {loop->arguments.items, loop->arguments.count}, {results.items, results.count}};
    FUS_PUSH(&program->arena, node->attributes, (fus_attribute){"body", FUS_HOLDS_OTHER});
    return outputs;
}

mlir_knowns mlir_close_loop(mlir_converter *converter, mlir_loop *loop, mlir_knowns next,
                            mlir_loop_control control)
{
    fus_arena *kept = &converter->program->arena;
    mlir_drop_buffers(converter, loop->buffer_count, (mlir_knowns){0});
    if (!are_alike(converter, loop->carried, next))
        return loop->carried;
    mlir_ids results = {0};
    FUS_PUSH(kept, results, control.goes_on.index ? control.goes_on : mlir_truth(converter, true));
    const mlir_ids parts = parts_of(converter, next);
    for (uint32_t i = 0; i < parts.count; i++)
        FUS_PUSH(kept, results, mlir_spread(converter, parts.items[i]));
    const destinations changed = carry_buffers(converter, loop, &results);
    if (loop->initial.count == 0) { /* Its assertions remain, and a node needs an output. */
        const mlir_scope inside = converter->scope;
        converter->scope = loop->outer;
        FUS_PUSH(converter->arena, loop->initial, mlir_index(converter, 0));
        FUS_PUSH(kept, loop->arguments, new_argument(converter, loop->initial.items[0]));
        FUS_PUSH(kept, results, loop->trip);
        converter->scope = inside;
    }
    const mlir_ids outputs = emit_loop(converter, loop, results, control);
    for (uint32_t i = 0; i < changed.count; i++)
        *changed.items[i] = outputs.items[parts.count + i];
    return from_parts(converter, loop->carried, outputs.items);
}
