/* Tests that build small graphs by hand. Their state is an empty fus_graph. */
#pragma once

#include "base/integer.h"
#include "ir/build.h"
#include "reference/reference.h"
#include "support/test.h"

#define test_with_graph(test) cmocka_unit_test_setup_teardown(test, new_graph, free_graph)

int new_graph(void **state);
int free_graph(void **state);
/* Forgets the graph's nodes, roots and failure, but keeps its leases. */
void restart_graph(fus_graph *graph);

#define SHAPE(...) (&(fus_shape){FUS_COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SCALAR (&(fus_shape){0})

/* The graph's input 0, 1, ... */
fus_ref dense_input(fus_graph *graph, uint32_t index, fus_dtype dtype, const fus_shape *shape);

/* A const vector of these numbers, each of which the dtype holds. */
#define VECTOR(graph, dtype, ...) \
    vector_of(graph, dtype, (double[]){__VA_ARGS__}, FUS_COUNT(((double[]){__VA_ARGS__})))
#define MATRIX(graph, dtype, rows, columns, ...) \
    fus_reshape(graph, VECTOR(graph, dtype, __VA_ARGS__), SHAPE(rows, columns))
fus_ref vector_of(fus_graph *graph, fus_dtype dtype, const double *values, int count);

/* x depends on no input, and has these elements. Tells -0 from +0, and no NaN from another. */
#define EXPECT_VALUES(graph, x, ...) \
    expect_values(graph, x, (double[]){__VA_ARGS__}, FUS_COUNT(((double[]){__VA_ARGS__})))
void expect_values(fus_graph *graph, fus_ref x, const double *expected, int count);
/* The bits of one element of such an x. */
uint64_t bits_at(fus_graph *graph, fus_ref x, int64_t index);

/* The dump of the graph with x as its only output. */
void expect_dump(fus_graph *graph, fus_ref x, const char *expected);
/* The builder that gave x has failed thus. Clears the failure. */
void expect_rejected(fus_graph *graph, fus_ref x, fus_status status, const char *text);
