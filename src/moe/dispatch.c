/* Dispatch: route, call the roll, swap labels, send parcels, and copy each to its rows. */
#include "base/rounding.h"
#include "moe/arguments.h"
#include "moe/route.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    fus_moe_group *group;
    const fus_moe_dispatch_inputs *inputs;
    fus_route *route;
    fus_arena arena;

    fus_wire wire;
    const void *x;
    const float *factors;  /* Or NULL. */
    int64_t factor_stride; /* From one expert's to the next; 0 if all have the same. */
} dispatch;

/* Checks */

static fus_status read_tokens(dispatch *job, fus_error *error)
{
    const fus_moe_settings *settings = &job->group->settings;
    const fus_tensor *x = &job->inputs->x;
    if (fus_dtype_name(x->dtype) && x->dtype != FUS_F16 && x->dtype != FUS_BF16)
        return fus_fail(error, FUS_INVALID, "x has dtype %s; expected float16 or bfloat16",
                        fus_dtype_name(x->dtype));
    if (x->rank == 2 && x->shape[0] > settings->max_tokens)
        return fus_fail(error, FUS_INVALID, "x has %" PRId64 " tokens, but max_tokens is %" PRId64,
                        x->shape[0], settings->max_tokens);
    job->route->token = x->dtype;
    job->route->tokens = x->rank == 2 ? fus_max(x->shape[0], 0) : settings->max_tokens;
    fus_argument argument = {"x", x, x->dtype, 2, .shape = {job->route->tokens, settings->hidden}};
    return fus_read_argument(&job->arena, argument, &job->x, error);
}

static fus_status read_factors(dispatch *job, fus_error *error)
{
    const fus_moe_settings *settings = &job->group->settings;
    const fus_tensor *scales = &job->inputs->scales;
    int mode = job->inputs->quant_mode;
    if (scales->dtype != FUS_NO_DTYPE && (mode == 0 || mode == 4))
        return fus_fail(error, FUS_INVALID, "quant_mode %d takes no scales", mode);

    bool is_for_all = mode == 1 && scales->rank == 1,
         is_single = is_for_all && scales->shape[0] == 1;
    int64_t experts = settings->shared_expert_num + settings->moe_expert_num;
    fus_argument argument = {
        "scales", scales, FUS_F32, 2, {experts, settings->hidden}, .is_optional = mode != 1};
    if (is_for_all) {
        argument.rank = 1;
        argument.shape[0] = is_single ? 1 : settings->hidden;
    }
    const void *elements = NULL;
    FUS_TRY(fus_read_argument(&job->arena, argument, &elements, error));
    job->factors = elements;
    job->factor_stride = elements && !is_for_all ? settings->hidden : 0;
    if (elements && is_single) {
        float *repeated = FUS_NEW(&job->arena, float, settings->hidden);
        for (int64_t i = 0; i < settings->hidden; i++)
            repeated[i] = *job->factors;
        job->factors = repeated;
    }
    return FUS_OK;
}

static fus_status prepare(void *argument, fus_error *error)
{
    dispatch *job = argument;
    const fus_moe_dispatch_inputs *inputs = job->inputs;
    if (!inputs || !job->route)
        return fus_fail(error, FUS_INVALID, "inputs or sent is NULL");
    if (job->route->shape.serial != job->group->shape.serial)
        return fus_fail(error, FUS_INVALID, "sent belongs to another group");
    job->route->dispatch = 0;
    job->route->results = (fus_moe_sent){0};
    if (inputs->expert_token_nums_type != 0 && inputs->expert_token_nums_type != 1)
        return fus_fail(error, FUS_INVALID, "expert_token_nums_type is %d; expected 0 or 1",
                        inputs->expert_token_nums_type);
    FUS_TRY(read_tokens(job, error));
    FUS_TRY(fus_dispatch_wire(inputs->x.dtype, job->group->settings.hidden, inputs->quant_mode,
                              inputs->y_dtype, &job->wire, error));
    FUS_TRY(read_factors(job, error));
    return fus_route_tokens(job->group, &job->arena, inputs, job->factor_stride == 0, job->route,
                            error);
}

/* Exchange */

static fus_status agree(dispatch *job, fus_error *error)
{
    fus_error refusal;
    refusal.status = fus_guarded(prepare, job, &refusal);
    if (refusal.status != FUS_OK)
        return fus_moe_refuse(job->group, FUS_CALL_DISPATCH, &refusal, error);
    fus_intention intention = {
        .call = FUS_CALL_DISPATCH,
        .terms = {{"the dtype of x", job->wire.token, true},
                  {"quant_mode", job->inputs->quant_mode, false},
                  {"y_dtype", job->wire.element, true}},
        .offered = job->route->home,
        .received = job->route->guests,
    };
    return fus_call_roll(&job->group->roll, &job->group->channel, &intention, error);
}

static fus_status swap_labels(fus_moe_group *group, fus_route *route, fus_error *error)
{
    const int64_t size = sizeof(fus_label);
    fus_label *outgoing = group->labels, *incoming = fus_guest_labels(group);
    int32_t guests = 0;
    for (int rank = 0; rank < route->shape.ranks; rank++) {
        fus_slice home = route->home[rank];
        group->roll.outgoing[rank] = (fus_span){outgoing + home.first, home.rows * size};
        group->roll.incoming[rank] = (fus_span){incoming + guests, route->guests[rank].rows * size};
        route->first_guest[rank] = guests;
        guests += route->guests[rank].rows;
    }
    return fus_swap(&group->channel, group->roll.outgoing, group->roll.incoming, error);
}

static const float *factors_for(const dispatch *job, const fus_moe_slot *slot, int64_t index)
{
    const fus_moe_settings *settings = &job->group->settings;
    int64_t expert = slot->expert + (index < settings->top_k ? settings->shared_expert_num : 0);
    return job->factors ? job->factors + expert * job->factor_stride : NULL;
}

/* A token is encoded once, unless each expert has its own factors. */
static fus_status send_token(const dispatch *job, int64_t token, fus_error *error)
{
    fus_moe_group *group = job->group;
    const fus_route *route = job->route;
    const char *values =
        (const char *)job->x + token * job->wire.hidden * (int64_t)fus_dtype_size(route->token);
    const char *encoded = NULL;
    for (int64_t index = 0; index < route->shape.slots; index++) {
        const fus_moe_slot *slot = &route->slots[token * route->shape.slots + index];
        if (slot->rank == FUS_NOT_SENT)
            continue;
        const fus_label *label = &group->labels[route->home[slot->rank].first + slot->row];
        if (slot->row > 0 && label[-1].parcel == label->parcel)
            continue;
        char *parcel = fus_outgoing_row(&group->transfer, slot->rank, label->parcel);
        if (encoded && job->factor_stride == 0)
            memcpy(parcel, encoded, (size_t)job->wire.bytes);
        else
            fus_put_row(group, &job->wire, values, factors_for(job, slot, index), parcel);
        encoded = parcel;
        FUS_TRY(fus_release_row(&group->transfer, slot->rank, label->parcel, error));
    }
    return FUS_OK;
}

static fus_status receive_from(const dispatch *job, int rank, fus_error *error)
{
    const fus_route *route = job->route;
    const fus_wire *wire = &job->wire;
    const fus_label *labels = fus_guest_labels(job->group);
    size_t row_bytes = (size_t)wire->hidden * fus_dtype_size(wire->element);
    size_t scale_bytes = (size_t)(wire->bytes - wire->scales_at);
    for (int32_t row = 0; row < route->guests[rank].rows; row++) {
        int32_t guest = route->first_guest[rank] + row;
        size_t position = (size_t)route->positions[guest];
        const char *parcel = NULL;
        FUS_TRY(
            fus_incoming_row(&job->group->transfer, rank, labels[guest].parcel, &parcel, error));
        memcpy((char *)route->rows + position * row_bytes, parcel, row_bytes);
        memcpy((char *)route->scales + position * scale_bytes, parcel + wire->scales_at,
               scale_bytes);
    }
    return FUS_OK;
}

static fus_status run(dispatch *job, fus_error *error)
{
    fus_moe_group *group = job->group;
    fus_route *route = job->route;
    FUS_TRY(agree(job, error));
    FUS_TRY(swap_labels(group, route, error));
    fus_seat_guests(group, route, &job->wire, job->inputs->expert_token_nums_type == 1);

    FUS_TRY(fus_begin_transfer(&group->transfer, FUS_TO_EXPERTS, job->wire.bytes, route->home,
                               route->guests, error));
    for (int64_t token = 0; token < route->tokens; token++)
        FUS_TRY(send_token(job, token, error));
    for (int step = 0; step < route->shape.ranks; step++) /* Our own first, which are here. */
        FUS_TRY(receive_from(job, (group->channel.rank + step) % route->shape.ranks, error));
    FUS_TRY(fus_end_transfer(&group->transfer, error));
    route->dispatch = ++group->dispatches;
    return FUS_OK;
}

fus_status fus_moe_dispatch(fus_moe_group *group, const fus_moe_dispatch_inputs *inputs,
                            fus_moe_sent *sent, fus_error *error)
{
    if (!group)
        return fus_fail(error, FUS_INVALID, "group is NULL");
    dispatch job = {.group = group, .inputs = inputs, .route = (fus_route *)sent};
    const femode_t callers_mode = fus_enter_default_rounding();
    fus_status status = run(&job, error);
    fesetmode(&callers_mode);
    fus_arena_release(&job.arena);
    return status;
}
