#include "support/graph.h"

#include "reference/arithmetic.h"
#include "reference/array.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    fus_graph graph;
    fus_arena arena;
    fus_leases leases;
    fus_error error;
} fixture;

int new_graph(void **state)
{
    fixture *made = calloc(1, sizeof *made);
    *state = made;
    if (!made || fus_store_new(&made->leases.store, NULL) != FUS_OK)
        return 1;
    made->leases.arena = &made->arena;
    fus_graph_init(&made->graph, &made->arena, &made->leases, &made->error);
    return 0;
}

int free_graph(void **state)
{
    fixture *made = *state;
    fus_return_leases(&made->leases);
    fus_store_free(made->leases.store);
    fus_arena_release(&made->arena);
    free(made);
    return 0;
}

void restart_graph(fus_graph *graph)
{
    fus_graph_init(graph, graph->arena, graph->leases, graph->error);
}

fus_ref dense_input(fus_graph *graph, uint32_t index, fus_dtype dtype, const fus_shape *shape)
{
    fus_tensor layout = {.dtype = dtype, .rank = shape->rank};
    for (int a = 0; a < shape->rank; a++)
        layout.shape[a] = shape->dims[a];
    return fus_input(graph, index, &layout);
}

fus_ref vector_of(fus_graph *graph, fus_dtype dtype, const double *values, int count)
{
    void *data = FUS_NEW(graph->arena, uint64_t, count);
    for (int i = 0; i < count; i++)
        fus_set_element(data, dtype, i,
                        fus_is(dtype, FUS_FLOAT) ? fus_encode_float(dtype, values[i])
                                                 : (uint64_t)(int64_t)values[i]);
    return fus_const(graph, dtype, SHAPE(count), data);
}

uint64_t bits_at(fus_graph *graph, fus_ref x, int64_t index)
{
    const fus_array array = {.node = fus_at(graph, x), .data = fus_evaluate(graph, x, NULL)};
    expect_ok(graph->error->status, graph->error);
    return fus_get_element(&array, index);
}

void expect_values(fus_graph *graph, fus_ref x, const double *expected, int count)
{
    expect_ok(graph->error->status, graph->error);
    fus_dtype dtype = fus_at(graph, x)->dtype;
    assert_int_equal(fus_elements(&fus_at(graph, x)->shape), count);
    for (int i = 0; i < count; i++) {
        uint64_t bits = bits_at(graph, x, i);
        double found = fus_is(dtype, FUS_FLOAT) ? fus_decode_float(dtype, bits)
                                                : (double)(int64_t)fus_extend_integer(dtype, bits);
        bool is_same = found == expected[i] && !signbit(found) == !signbit(expected[i]);
        if (!is_same && !(isnan(found) && isnan(expected[i])))
            fail_msg("element %d is %.17g, expected %.17g", i, found, expected[i]);
    }
}

void expect_dump(fus_graph *graph, fus_ref x, const char *expected)
{
    graph->outputs.count = 0;
    fus_output(graph, x);
    expect_ok(graph->error->status, graph->error);
    fus_writer writer = {.arena = graph->arena};
    fus_dump_graph(graph, &writer);
    assert_string_equal(fus_text(&writer), expected);
}

void expect_rejected(fus_graph *graph, fus_ref x, fus_status status, const char *text)
{
    assert_int_equal(x.index, 0);
    expect_failure(graph->error->status, graph->error, status, text);
    graph->error->status = FUS_OK;
}
