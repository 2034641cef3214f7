/* The state of a random graph while it grows, and the tensors that it grows from. */
#pragma once

#include "ir/build.h"
#include "support/dice.h"
#include "support/fence.h"

typedef struct {
    dice luck;
    fus_graph *graph;
    fences memory; /* Holds the inputs and weights. */
    FUS_LIST(const void *) inputs;
    FUS_LIST(fus_ref) values; /* What later steps may use. */
    int64_t most_elements;
    bool is_mostly_f32;
} generator;

enum { MOST_RANDOM_RANK = 5 };

/* Mostly small and odd, now and then 0 or large; never above `most`, unless that is below 1. */
int64_t random_extent(generator *maker, int64_t most);
fus_shape random_shape(generator *maker);
fus_dtype random_dtype(generator *maker, unsigned kinds);

/* An input, which may be strided, or else a weight. */
fus_ref random_leaf(generator *maker, fus_dtype dtype, const fus_shape *shape);
/* Something that broadcasts to `shape`: an earlier value, a leaf or a scalar. */
fus_ref random_partner(generator *maker, fus_dtype dtype, const fus_shape *shape);
/* Something of exactly that shape. */
fus_ref random_tensor(generator *maker, fus_dtype dtype, const fus_shape *shape);
