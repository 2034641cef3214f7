/* Combine: call the roll, encode and send the experts' rows, then sum each token as its rows come.
 *
 * Every slice is in order of tokens, so the first tokens are complete long before the last chunks
 * arrive. A token's addends are taken in order of slots, so no result depends on arrival.
 */
#include "moe/combine.h"

#include "base/rounding.h"

#include <math.h>
#include <string.h>

/* Of a dense tensor of tokens. */
static char *row_of(const fus_combination *job, const void *tensor, int64_t row)
{
    return (char *)tensor + row * job->wire.hidden * (int64_t)fus_dtype_size(job->wire.token);
}

static const char *expert_row(const fus_combination *job, int rank, int64_t row)
{
    return row_of(job, job->expert_out, job->route->positions[job->route->first_guest[rank] + row]);
}

/* Takes the ranks in turn, so that all have something to start on. */
static fus_status send_rows(const fus_combination *job, fus_error *error)
{
    fus_moe_group *group = job->group;
    int ranks = group->channel.size;
    for (int64_t row = 0, longest = 1; row < longest; row++) {
        for (int step = 1; step < ranks; step++) {
            int rank = (group->channel.rank + step) % ranks;
            longest = fus_max(longest, job->route->guests[rank].rows);
            if (row >= job->route->guests[rank].rows)
                continue;
            fus_put_row(group, &job->wire, expert_row(job, rank, row), NULL,
                        fus_outgoing_row(&group->transfer, rank, row));
            FUS_TRY(fus_release_row(&group->transfer, rank, row, error));
        }
    }
    return FUS_OK;
}

/* Addends */

static void find_coefficients(const fus_combination *job, int64_t expert, const char *token,
                              float coefficients[2])
{
    const fus_moe_kernels *kernels = job->group->kernels;
    float *const *wide = job->group->wide;
    if (!job->alphas_are_rows) {
        fus_wire single = {.token = job->wire.token, .hidden = 1};
        for (int i = 0; i < 2; i++) {
            kernels->widen(&single, (const uint16_t *)job->alphas[i] + expert, NULL, wide[0]);
            coefficients[i] = wide[0][0];
        }
        return;
    }
    float logits[2];
    kernels->widen(&job->wire, token, NULL, wide[0]);
    for (int i = 0; i < 2; i++) {
        kernels->widen(&job->wire, row_of(job, job->alphas[i], expert), NULL, wide[1]);
        logits[i] = kernels->dot(&job->wire, wide[0], wide[1], 1);
    }
    for (int i = 0; i < 2; i++)
        coefficients[i] = 1 / (1 + expf(logits[1 - i] - logits[i]));
}

static const float *run_constant_expert(const fus_combination *job, int64_t expert,
                                        const char *token, int64_t slot)
{
    float coefficients[2];
    find_coefficients(job, expert, token, coefficients);
    fus_addend parts[] = {{token, job->wire.token, coefficients[0]},
                          {row_of(job, job->constants, expert), job->wire.token, coefficients[1]}};
    float *row = job->group->constant_rows + slot * job->wire.hidden;
    job->group->kernels->sum(&job->wire, parts, FUS_COUNT(parts), FUS_F32, row);
    return row;
}

/* A row that never left is encoded only now, into a place that stays in cache. */
static const char *own_row(const fus_combination *job, const fus_moe_slot *slot,
                           int64_t *places_taken)
{
    const char *row = expert_row(job, slot->rank, slot->row);
    if (job->wire.element == job->wire.token)
        return row;
    char *place = fus_outgoing_row(&job->group->transfer, slot->rank, (*places_taken)++);
    fus_put_row(job->group, &job->wire, row, NULL, place);
    return place;
}

static fus_status gather_addends(const fus_combination *job, int64_t token, int *count,
                                 fus_error *error)
{
    fus_moe_group *group = job->group;
    const fus_moe_settings *settings = &group->settings;
    int64_t first_copy = settings->moe_expert_num + settings->zero_expert_num;
    int64_t first_constant = first_copy + settings->copy_expert_num, own_rows = 0;
    for (int64_t index = 0; index < group->shape.slots; index++) {
        const fus_moe_slot *slot = &job->route->slots[token * group->shape.slots + index];
        fus_addend addend = {.dtype = job->wire.element, .weight = 1};
        if (job->weights && index < settings->top_k)
            addend.weight = ((const float *)job->weights)[token * settings->top_k + index];

        if (slot->rank == group->channel.rank) {
            addend.row = own_row(job, slot, &own_rows);
        } else if (slot->rank != FUS_NOT_SENT) {
            const char *row = NULL;
            FUS_TRY(fus_incoming_row(&group->transfer, slot->rank, slot->row, &row, error));
            addend.row = row;
        } else if (slot->expert >= first_constant) {
            addend.dtype = FUS_F32;
            addend.row = run_constant_expert(job, slot->expert - first_constant,
                                             row_of(job, job->ori_x, token), index);
        } else if (slot->expert >= first_copy) {
            addend.dtype = job->wire.token;
            addend.row = row_of(job, job->ori_x, token);
        }
        if (addend.row)
            group->addends[(*count)++] = addend;
    }
    const void *unweighted[] = {job->shared_expert_x, job->residual_x};
    for (int i = 0; i < FUS_COUNT(unweighted); i++)
        if (unweighted[i] && job->route->is_active[token])
            group->addends[(*count)++] =
                (fus_addend){row_of(job, unweighted[i], token), job->wire.token, 1};
    return FUS_OK;
}

/* Results */

static void sum_and_normalize(const fus_combination *job, int64_t token, int count)
{
    const fus_moe_kernels *kernels = job->group->kernels;
    const fus_wire *wire = &job->wire;
    char *x = row_of(job, job->x->data, token), *y = row_of(job, job->norm->y.data, token);
    float *rstd = (float *)job->norm->rstd.data + token;
    if (!job->route->is_active[token]) {
        memset(x, 0, (size_t)wire->hidden * fus_dtype_size(wire->token));
        memset(y, 0, (size_t)wire->hidden * fus_dtype_size(wire->token));
        *rstd = 0;
        return;
    }
    float *sums = job->group->wide[1]; /* Nothing writes to its padding but zeros. */
    kernels->sum(wire, job->group->addends, count, FUS_F32, sums);
    *rstd =
        1 / sqrtf(kernels->dot(wire, sums, sums, 1 / (float)wire->hidden) + job->norm->norm_eps);
    kernels->normalize(wire, sums, *rstd, job->gamma, x, y);
}

static fus_status agree(fus_combination *job, fus_error *error)
{
    fus_error refusal;
    refusal.status = fus_guarded(fus_check_combination, job, &refusal);
    if (refusal.status != FUS_OK)
        return fus_moe_refuse(job->group, FUS_CALL_COMBINE, &refusal, error);
    fus_intention intention = {
        .call = FUS_CALL_COMBINE,
        .terms = {{"the dispatch that sent came from", job->route->dispatch, false},
                  {"comm_quant_mode", job->inputs->comm_quant_mode, false}},
    };
    return fus_call_roll(&job->group->roll, &job->group->channel, &intention, error);
}

static fus_status run(fus_combination *job, fus_error *error)
{
    fus_moe_group *group = job->group;
    FUS_TRY(agree(job, error));
    FUS_TRY(fus_begin_transfer(&group->transfer, FUS_TO_HOME, job->wire.bytes, job->route->home,
                               job->route->guests, error));
    FUS_TRY(send_rows(job, error));
    for (int64_t token = 0; token < job->route->tokens; token++) {
        int count = 0;
        FUS_TRY(gather_addends(job, token, &count, error));
        if (job->has_norm)
            sum_and_normalize(job, token, count);
        else
            group->kernels->sum(&job->wire, group->addends, count, job->wire.token,
                                row_of(job, job->x->data, token));
    }
    return fus_end_transfer(&group->transfer, error);
}

static fus_status combine(fus_combination job, fus_error *error)
{
    if (!job.group)
        return fus_fail(error, FUS_INVALID, "group is NULL");
    const femode_t callers_mode = fus_enter_default_rounding();
    fus_status status = run(&job, error);
    fesetmode(&callers_mode);
    fus_arena_release(&job.arena);
    return status;
}

fus_status fus_moe_combine(fus_moe_group *group, const fus_moe_sent *sent,
                           const fus_moe_combine_inputs *inputs, const fus_tensor *x,
                           fus_error *error)
{
    return combine((fus_combination){group, (const fus_route *)sent, inputs, .x = x}, error);
}

fus_status fus_moe_combine_add_rms_norm(fus_moe_group *group, const fus_moe_sent *sent,
                                        const fus_moe_combine_inputs *inputs,
                                        const fus_moe_norm *norm, const fus_tensor *x,
                                        fus_error *error)
{
    return combine((fus_combination){group, (const fus_route *)sent, inputs, true, norm, .x = x},
                   error);
}
