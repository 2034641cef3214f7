/* Tile programs for the cube: result = x times filter, with bias, scale0 and relu on the way out.
 */
#pragma once

#include "target/ascend/values.h"
#include "target/ascend/windows.h"

/* A cube kernel takes these pointers first, in this order, whichever of them it uses. */
typedef enum {
    ASCEND_X,
    ASCEND_FILTER,
    ASCEND_BIAS,
    ASCEND_OFFSET_W,
    ASCEND_SCALE0,
    ASCEND_Y,
    ASCEND_SLOT_COUNT
} ascend_slot;

/* x is [m, k], the filter [k, n] and y [m, n]. A bias or scale is one row of n. If x is an
 * image, its rows are pixels. */
typedef struct {
    uint32_t buffer;  /* FUS_ABSENT if the slot is empty. */
    fus_affine start; /* Along the batch axes. */
    int64_t stride;   /* From row to row, or from column to column if it goes down. */
    bool goes_down;   /* Its columns are contiguous. */
} ascend_matrix;

/* Elementwise work of the vector cores: see stages.h. Any of its axes may be FUS_NO_AXIS. */
typedef struct {
    const ascend_body *body; /* NULL if there is none. */
    int line_axis;           /* The rows of an image, unless they and their pixels are one axis. */
    int row_axis, column_axis; /* Those of the matrix that it shares with the cube. */
} ascend_stage;

typedef struct {
    fus_shape space;
    fus_axes batch;
    int64_t m, n, k;
    ascend_matrix slots[ASCEND_SLOT_COUNT];
    bool has_relu;
    const ascend_windows *windows; /* If x is an image, and else NULL. */
    ascend_stage head, tail;       /* With one, x or y is a relay. */
} ascend_product;

enum { ASCEND_ROW, ASCEND_COLUMN, ASCEND_TERM, ASCEND_SIDES };

/* Where a tile lies. */
typedef struct {
    ascend_scalar corner[ASCEND_SIDES], valid[ASCEND_SIDES], batch[FUS_MAX_RANK];
} ascend_place;

/* The rows of the image that a tile's windows cover. */
typedef struct {
    ascend_scalar top;
    ascend_slide slide;
    ascend_scalar first_row; /* Of the tile, among the windows of the band. */
} ascend_band;

/* These append to the code. */
ascend_place ascend_locate_tile(ascend_program *program, const ascend_product *product,
                                const ascend_tiling *tiling, ascend_scalar tile);
ascend_band ascend_locate_band(ascend_program *program, const ascend_windows *windows,
                               const ascend_place *place);

/* Builds the program, with flags but without barriers, in an empty one. It is too large only if
 * more `pieces` may help. */
ascend_fit ascend_build_cube(const ascend_module *module, const ascend_product *product,
                             const ascend_tiling *tiling, ascend_program *program);
/* Whether the smallest tiling fits. Of the slots, only x and those of the stages need be there. */
bool ascend_may_fit(const ascend_module *module, const ascend_product *product);
/* The tiling that the cost model likes best for the example, if any fits. It is the same on every
 * run. */
bool ascend_solve_cube(const ascend_module *module, const ascend_product *open,
                       ascend_tiling *tiling);
