#include "ops/cann/wire.h"

#include "base/integer.h"

enum { LAST_MODE = 4, DISPATCH_GROUP = 128, CODE_PADDING = 32 };

static fus_wire unscaled(fus_dtype token, int64_t hidden, fus_dtype element)
{
    const int64_t length = fus_round_up(hidden, element == token ? 1 : CODE_PADDING);
    fus_wire wire = {.token = token, .element = element, .hidden = hidden};
    wire.bytes = wire.scales_at = length * (int64_t)fus_dtype_size(element);
    return wire;
}

/* Codes of one byte, with a scale for each group. Scales that are narrower than f32 come in pairs.
 */
static fus_wire scaled(fus_dtype token, int64_t hidden, fus_dtype element, fus_dtype scale,
                       int64_t group)
{
    fus_wire wire = {
        .token = token, .element = element, .scale = scale, .hidden = hidden, .group = group};
    wire.scale_count = fus_round_up(fus_ceil_div(hidden, group), scale == FUS_F32 ? 1 : 2);
    wire.scales_at = fus_round_up(hidden, scale == FUS_F8E8M0 ? FUS_ROW_PADDING : CODE_PADDING);
    wire.bytes = wire.scales_at + wire.scale_count * (int64_t)fus_dtype_size(scale);
    return wire;
}

fus_status fus_dispatch_wire(fus_dtype token, int64_t hidden, int quant_mode, fus_dtype y_dtype,
                             fus_wire *wire, fus_error *error)
{
    const fus_dtype choices[LAST_MODE + 1][4] = {{token}, /* The default comes first. */
                                                 {FUS_I8, FUS_HIF8},
                                                 {FUS_I8, FUS_F8E4M3FN, FUS_F8E5M2},
                                                 {FUS_F8E4M3FN, FUS_F8E5M2},
                                                 {FUS_F8E4M3FN, FUS_F8E5M2}};
    if (quant_mode < 0 || quant_mode > LAST_MODE)
        return fus_fail(error, FUS_INVALID, "quant_mode is %d; expected 0 to %d", quant_mode,
                        LAST_MODE);
    const fus_dtype *choice = choices[quant_mode];
    while (*choice && y_dtype && *choice != y_dtype)
        choice++;
    if (!*choice)
        return fus_fail(error, FUS_INVALID, "y_dtype is %s, which quant_mode %d cannot give",
                        fus_dtype_name(y_dtype) ? fus_dtype_name(y_dtype) : "no dtype", quant_mode);

    *wire = quant_mode <= 1 ? unscaled(token, hidden, *choice)
            : quant_mode == 2
                ? scaled(token, hidden, *choice, FUS_F32, fus_round_up(hidden, CODE_PADDING))
            : quant_mode == 3 ? scaled(token, hidden, *choice, FUS_F32, DISPATCH_GROUP)
                              : scaled(token, hidden, *choice, FUS_F8E8M0, FUS_MX_GROUP);
    wire->is_scaled_whole = quant_mode == 2;
    return FUS_OK;
}

fus_status fus_combine_wire(fus_dtype token, int64_t hidden, int comm_quant_mode, fus_wire *wire,
                            fus_error *error)
{
    if (comm_quant_mode < 0 || comm_quant_mode == 1 || comm_quant_mode > LAST_MODE)
        return fus_fail(error, FUS_INVALID, "comm_quant_mode is %d; expected 0, 2, 3 or 4",
                        comm_quant_mode);
    *wire = comm_quant_mode == 0   ? unscaled(token, hidden, token)
            : comm_quant_mode == 2 ? scaled(token, hidden, FUS_I8, token, FUS_INT8_GROUP)
            : comm_quant_mode == 3 ? scaled(token, hidden, FUS_F8E5M2, FUS_F8E8M0, FUS_MX_GROUP)
                                   : scaled(token, hidden, FUS_F8E4M3FN, FUS_F8E8M0, FUS_MX_GROUP);
    return FUS_OK;
}

int64_t fus_widest_row(int64_t hidden)
{
    int64_t widest = 0;
    fus_wire wire;
    for (int mode = 0; mode <= LAST_MODE; mode++) {
        if (fus_dispatch_wire(FUS_BF16, hidden, mode, FUS_NO_DTYPE, &wire, NULL) == FUS_OK)
            widest = fus_max(widest, wire.bytes);
        if (fus_combine_wire(FUS_BF16, hidden, mode, &wire, NULL) == FUS_OK)
            widest = fus_max(widest, wire.bytes);
    }
    return widest;
}
