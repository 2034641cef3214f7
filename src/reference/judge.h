/* Holding compiled code to the numerical contract, one primitive at a time. Each is judged on the
 * operands that the compiled code gave it, so an allowed difference does not spread. Inputs,
 * consts and views compute nothing, and are judged through their users. */
#pragma once

#include "ir/graph.h"

enum { FUS_ALLOWED_ULPS = 4, FUS_DIFFERENCES_KEPT = 10 };

/* A tensor with wrong elements. */
typedef struct {
    const fus_origin *origin; /* Lives as long as the model; may be NULL. */
    fus_op op;
    int64_t output; /* The output that fusion changed, or -1 if the primitive itself is wrong. */
    int64_t wrong_count;
    char text[400]; /* What is wrong with the first: "exp of 1 at [0, 2] is 3, expected 2.718". */
} fus_difference;

/* Starts as {0}. */
typedef struct {
    int64_t primitive_count, element_count; /* Judged against the reference. */
    int64_t output_count;                   /* Of the fused kernels, tied to those primitives. */

    double worst_ulps;      /* Of a transcendental; at most FUS_ALLOWED_ULPS is right. */
    double worst_sum_error; /* Of a float sum or product, as a share of its bound; at most 1. */

    int64_t difference_count;                         /* The check has passed if this is zero. */
    fus_difference differences[FUS_DIFFERENCES_KEPT]; /* The first ones. */
} fus_check_report;

/* What compiled code made of a graph. */
typedef struct {
    const void *const *inputs;
    const void *const *values;  /* For each live node that is not lazy, its dense elements. */
    const void *const *outputs; /* From the ordinary, fused kernels; NULL if they gave none. */
} fus_evidence;

/* Adds to the report. Needs no guard. */
fus_status fus_judge(const fus_graph *graph, const fus_evidence *evidence, fus_check_report *report,
                     fus_error *error);
