/* The public API with the target "cuda", against the mock driver. */
#include "base/integer.h"
#include "mock/mock.h"
#include "support/test.h"
#include "target/options.h"

#include <cuda.h>
#include <stdlib.h>

enum { WIDTH = 128, ROWS = 5, PICKS = 64 };

/* Picks rows of a table, row r being all r + 1, and multiplies them by a matrix of ones. */
typedef struct {
    fus_model *model;
    fus_context *context;
    CUstream stream;
    fus_tensor picks, sums; /* On a device. */
    fus_error error;
} fixture;

static void add_constant(fus_builder *builder, const char *name, int64_t rows, bool counts)
{
    static float values[WIDTH * WIDTH];
    for (int i = 0; i < rows * WIDTH; i++)
        values[i] = counts ? (float)(i / WIDTH + 1) : 1; /* NOLINT(bugprone-integer-division) */
    fus_builder_constant(builder, name, &(fus_tensor){values, FUS_F32, 2, .shape = {rows, WIDTH}});
}

static fus_model *finish(fus_builder *builder, const char *option, const char *value)
{
    fus_error error;
    fus_options *options;
    fus_model *model;
    expect_ok(fus_options_new(&options, &error), &error);
    expect_ok(fus_options_set(options, "target", "cuda", &error), &error);
    expect_ok(fus_options_set(options, option, value, &error), &error);
    options->of.cuda.prefers_libraries = true;
    fus_builder_output(builder, "y");
    expect_ok(fus_builder_finish(builder, options, &model, &error), &error);
    fus_options_free(options);
    return model;
}

static void adopt(fixture *f, fus_model *model)
{
    fus_context_free(f->context);
    fus_model_free(f->model);
    f->model = model;
    f->context = NULL;
    if (model)
        expect_ok(fus_context_new(model, &f->context, &f->error), &f->error);
}

static void load(fixture *f, const char *option, const char *value)
{
    fus_builder *builder;
    expect_ok(fus_builder_new(20, &builder, &f->error), &f->error);
    fus_builder_input(builder, &(fus_port){"picks", FUS_I64, 1, .shape = {FUS_UNKNOWN}});
    add_constant(builder, "table", ROWS, true);
    add_constant(builder, "ones", WIDTH, false);
    fus_builder_node(builder, "Gather", NAMES("table", "picks"), NAMES("rows"));
    fus_builder_node(builder, "MatMul", NAMES("rows", "ones"), NAMES("y"));
    adopt(f, finish(builder, option, value));
}

static void enter(int device)
{
    CUcontext context;
    assert_int_equal(cuDevicePrimaryCtxRetain(&context, device), CUDA_SUCCESS);
    assert_int_equal(cuCtxPushCurrent(context), CUDA_SUCCESS);
}

static void leave(void)
{
    CUcontext context;
    assert_int_equal(cuCtxPopCurrent(&context), CUDA_SUCCESS);
}

static void settle(void)
{
    for (int device = 0; device < 2; device++) {
        enter(device);
        assert_int_equal(cuCtxSynchronize(), CUDA_SUCCESS);
        leave();
    }
}

static void *allocate(int device, size_t bytes)
{
    CUdeviceptr address;
    enter(device);
    assert_int_equal(cuMemAlloc(&address, bytes), CUDA_SUCCESS);
    leave();
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static void release(void *data)
{
    enter(0);
    assert_int_equal(cuMemFree((uintptr_t)data), CUDA_SUCCESS);
    leave();
}

/* On the first device's default stream, so it does not wait for the fixture's. */
static void copy(void *to, const void *from, size_t bytes)
{
    enter(0);
    assert_int_equal(cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, bytes, NULL), CUDA_SUCCESS);
    assert_int_equal(cuStreamSynchronize(NULL), CUDA_SUCCESS);
    leave();
}

/* All pick the first row, but for the last. */
static void set_last_pick(fixture *f, int64_t pick)
{
    const int64_t picks[PICKS] = {[PICKS - 1] = pick};
    copy(f->picks.data, picks, sizeof picks);
}

static int last_sum(const fixture *f)
{
    float sum;
    copy(&sum, (float *)f->sums.data + PICKS * WIDTH - 1, sizeof sum);
    return (int)sum;
}

static fus_status enqueue(fixture *f)
{
    return fus_enqueue(f->context, &f->picks, &f->sums, f->stream, &f->error);
}

static fus_status synchronize(fixture *f)
{
    return fus_synchronize(f->context, f->stream, &f->error);
}

static void expect_sum(fixture *f, int64_t pick)
{
    set_last_pick(f, pick);
    expect_ok(enqueue(f), &f->error);
    expect_ok(synchronize(f), &f->error);
    assert_int_equal(last_sum(f), (pick + 1) * WIDTH);
}

static int set_up(void **state)
{
    fixture *f = *state = calloc(1, sizeof *f);
    f->picks =
        (fus_tensor){allocate(0, (PICKS + 1) * sizeof(int64_t)), FUS_I64, 1, .shape = {PICKS}};
    f->sums = (fus_tensor){allocate(0, (PICKS * WIDTH + 1) * sizeof(float)), FUS_F32, 2,
                           .shape = {PICKS, WIDTH}};
    enter(0);
    assert_int_equal(cuStreamCreate(&f->stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
    leave();
    load(f, "fast", "0");
    return 0;
}

/* Every test must leave nothing on a device, and no context current. */
static int tear_down(void **state)
{
    fixture *f = *state;
    adopt(f, NULL);
    settle();
    release(f->picks.data);
    release(f->sums.data);
    free(f);
    CUdevice device;
    assert_int_equal(cuCtxGetDevice(&device), CUDA_ERROR_INVALID_CONTEXT);
    assert_int_equal(mock_cuda.allocations, 0);
    assert_int_equal(mock_cuda.descriptors, 0);
    assert_int_equal(mock_cuda.graphs, 0);
    return 0;
}

static void host_tensors_are_copied_there_and_back(void **state)
{
    fixture *f = *state;
    const size_t launches = mock_cuda.launches;
    fus_tensor sums = {0};
    expect_ok(fus_run(f->context, &(fus_tensor){(int64_t[]){4, -4}, FUS_I64, 1, .shape = {2}},
                      &sums, &f->error),
              &f->error);
    assert_int_equal(((float *)sums.data)[0], 5 * WIDTH);
    assert_int_equal(((float *)sums.data)[WIDTH], 2 * WIDTH);
    assert_true(mock_cuda.launches > launches);
    fus_tensor_free(&sums);
}

static void a_run_waits_only_for_its_checks(void **state)
{
    fixture *f = *state;
    expect_sum(f, 1);
    set_last_pick(f, 3);
    const size_t waits = mock_cuda.waits, products = mock_cuda.products;
    expect_ok(enqueue(f), &f->error);
    assert_int_equal(mock_cuda.waits, waits);
    assert_int_equal(mock_cuda.products, products + 1);
    assert_int_equal(last_sum(f), 2 * WIDTH); /* So the work is on the fixture's stream. */
    expect_ok(synchronize(f), &f->error);
    assert_int_equal(last_sum(f), 4 * WIDTH);
}

static void a_bad_index_fails_its_own_run(void **state)
{
    fixture *f = *state;
    set_last_pick(f, 77);
    expect_failure(enqueue(f), &f->error, FUS_INVALID,
                   "(Gather): index 77 is out of range: expected -5 to 4");
    expect_sum(f, 2);

    set_last_pick(f, -6);
    expect_failure(fus_run(f->context, &f->picks, &f->sums, &f->error), &f->error, FUS_INVALID,
                   "index -6 is out of range");
}

static void begin_capture(const fixture *f)
{
    assert_int_equal(cuStreamBeginCapture(f->stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
}

static fus_status capture(fixture *f, CUgraph *graph)
{
    begin_capture(f);
    const fus_status status = enqueue(f);
    assert_int_equal(cuStreamEndCapture(f->stream, graph), CUDA_SUCCESS);
    return status;
}

static void replay(fixture *f, CUgraph graph)
{
    enter(0);
    assert_int_equal(cuGraphLaunch((CUgraphExec)graph, f->stream), CUDA_SUCCESS);
    leave();
    expect_ok(synchronize(f), &f->error);
}

static void a_graph_captures_a_run(void **state)
{
    fixture *f = *state;
    CUgraph graph;
    expect_sum(f, 0);
    expect_ok(capture(f, &graph), &f->error);
    for (int64_t pick = 3; pick <= ROWS; pick++) {
        set_last_pick(f, pick);
        replay(f, graph);
        assert_int_equal(mock_failed_assertions, pick == ROWS);
        assert_int_equal(last_sum(f), fus_min(pick + 1, ROWS) * WIDTH);
    }
    cuGraphDestroy(graph);
}

static void a_model_may_be_freed_while_it_runs_and_another_is_captured(void **state)
{
    fixture *f = *state, other = *f;
    enter(0);
    assert_int_equal(cuStreamCreate(&other.stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
    leave();
    expect_sum(f, 0);
    set_last_pick(f, 2);
    expect_ok(enqueue(f), &f->error);

    CUgraph graph;
    begin_capture(&other);
    const size_t waits = mock_cuda.waits;
    adopt(f, NULL);
    assert_int_equal(mock_cuda.waits, waits);
    assert_int_equal(cuStreamEndCapture(other.stream, &graph), CUDA_SUCCESS);
    cuGraphDestroy(graph);
    settle();
    assert_int_equal(last_sum(f), 3 * WIDTH);
}

/* Four kernels, each of which reads all that the one before has written. */
static void load_running_sums(fixture *f)
{
    fus_builder *builder;
    expect_ok(fus_builder_new(20, &builder, &f->error), &f->error);
    fus_builder_input(builder, &(fus_port){"x", FUS_I64, 1, .shape = {FUS_UNKNOWN}});
    fus_builder_constant(builder, "axis", &(fus_tensor){(int64_t[]){0}, .dtype = FUS_I64});
    static const char *const names[] = {"x", "a", "b", "c", "y"};
    for (int n = 0; n < 4; n++)
        fus_builder_node(builder, "CumSum", NAMES(names[n], "axis"), NAMES(names[n + 1]));
    adopt(f, finish(builder, "fast", "0"));
}

static void a_replay_follows_new_addresses_and_sizes(void **state)
{
    fixture *f = *state;
    load_running_sums(f);
    const struct mock_cuda before = mock_cuda;
    for (int64_t run = 0; run < 12; run++) {
        const int64_t count = 20 + run / 2, ones[PICKS] = {1};
        int64_t *x = (int64_t *)f->picks.data + 2 * (run % 3), *y = f->sums.data, last;
        copy(x, ones, (size_t)count * sizeof *ones);
        expect_ok(fus_run(f->context, &(fus_tensor){x, FUS_I64, 1, .shape = {count}},
                          &(fus_tensor){y, FUS_I64, 1, .shape = {count}}, &f->error),
                  &f->error);
        copy(&last, &y[count - 1], sizeof last);
        assert_int_equal(last, count * (count + 1) * (count + 2) / 6);
    }
    assert_in_range(mock_cuda.replays - before.replays, 9, 11);
    assert_int_equal(mock_cuda.launches - before.launches,
                     4 * (12 - (mock_cuda.replays - before.replays)));
    assert_true(mock_cuda.patches > before.patches);
}

static void what_cannot_be_captured_is_refused(void **state)
{
    fixture *f = *state;
    CUgraph graph;
    expect_failure(capture(f, &graph), &f->error, FUS_INVALID, "run once before capturing");
    cuGraphDestroy(graph);
    expect_sum(f, 0);
    fixture on_host = *f;
    on_host.picks.data = (int64_t[PICKS]){0};
    expect_failure(capture(&on_host, &graph), &on_host.error, FUS_INVALID, "in host memory");
    cuGraphDestroy(graph);
}

static void misaligned_tensors_are_copied(void **state)
{
    fixture shifted = *(fixture *)*state;
    shifted.picks.data = (int64_t *)shifted.picks.data + 1;
    shifted.sums.data = (float *)shifted.sums.data + 1;
    expect_sum(&shifted, 2);
}

static void a_run_follows_its_tensors_to_their_device(void **state)
{
    fixture *f = *state, second = *f;
    expect_sum(f, 1);
    second.stream = NULL;
    second.picks.data = allocate(1, PICKS * sizeof(int64_t));
    expect_failure(enqueue(&second), &second.error, FUS_INVALID,
                   "different devices: input 0 is on cuda:1, and output 0 on cuda:0");
    second.sums.data = allocate(1, sizeof(float[PICKS][WIDTH]));
    expect_sum(&second, 4);
    expect_sum(f, 2);
    release(second.picks.data);
    release(second.sums.data);
}

static void new_shapes_share_weights_and_kernels(void **state)
{
    fixture *f = *state;
    f->picks.shape[0] = f->sums.shape[0] = 40;
    set_last_pick(f, 0);
    expect_ok(fus_run(f->context, &f->picks, &f->sums, &f->error), &f->error);
    const struct mock_cuda before = mock_cuda;
    f->picks.shape[0] = f->sums.shape[0] = 44;
    expect_ok(fus_run(f->context, &f->picks, &f->sums, &f->error), &f->error);
    assert_int_equal(mock_cuda.compilations, before.compilations);
    assert_int_equal(mock_cuda.modules, before.modules);
    assert_int_equal(mock_cuda.bytes, before.bytes);
}

/* On the host, for every fourth count, as the check of the picks keeps to such. Returns how many
 * plans that took. */
static uint64_t expect_sums_for_counts(fixture *f, int64_t first, int64_t last)
{
    const uint64_t before = fus_stat_total(FUS_STAT_PLANS_BUILT);
    int64_t picks[2 * PICKS];
    for (int i = 0; i < FUS_COUNT(picks); i++)
        picks[i] = i % ROWS;
    for (int64_t count = first; count <= last; count += 4) {
        fus_tensor sums = {0};
        expect_ok(fus_run(f->context, &(fus_tensor){picks, FUS_I64, 1, .shape = {count}}, &sums,
                          &f->error),
                  &f->error);
        assert_int_equal(sums.shape[0], count);
        for (int64_t i = 0; i < count * WIDTH; i++)
            assert_int_equal(((float *)sums.data)[i], (picks[i / WIDTH] + 1) * WIDTH);
        fus_tensor_free(&sums);
    }
    return fus_stat_total(FUS_STAT_PLANS_BUILT) - before;
}

/* From PICKS rows on, the product is the library's. */
static void a_family_ends_where_the_library_starts(void **state)
{
    const size_t products = mock_cuda.products;
    assert_int_equal(expect_sums_for_counts(*state, PICKS - 16, PICKS - 4), 2);
    assert_int_equal(mock_cuda.products, products);
    assert_int_equal(expect_sums_for_counts(*state, PICKS, PICKS), 1);
    assert_int_equal(expect_sums_for_counts(*state, PICKS + 4, PICKS + 20), 1);
    assert_int_equal(mock_cuda.products, products + 6);
}

static void the_library_may_decline_one_shape_of_a_family(void **state)
{
    expect_sums_for_counts(*state, PICKS + 4, PICKS + 8);
    const size_t products = mock_cuda.products;
    mock_cuda.declines_calls = true;
    assert_int_equal(expect_sums_for_counts(*state, PICKS + 12, PICKS + 12), 0);
    mock_cuda.declines_calls = false;
    assert_int_equal(expect_sums_for_counts(*state, PICKS + 12, PICKS + 16), 0);
    assert_int_equal(mock_cuda.products, products + 1);
}

static void a_graph_outlives_the_shape_that_it_captured(void **state)
{
    fixture *f = *state;
    CUgraph graph;
    expect_sums_for_counts(f, PICKS + 4, PICKS + 4);
    expect_sum(f, 0);
    for (int run = 0; run < 120; run++) { /* On a CPU, so many would earn it another plan. */
        expect_ok(capture(f, &graph), &f->error);
        cuGraphDestroy(graph);
    }
    expect_ok(capture(f, &graph), &f->error);
    expect_sums_for_counts(f, PICKS + 8, PICKS + 8);
    set_last_pick(f, 3);
    replay(f, graph);
    assert_int_equal(last_sum(f), 4 * WIDTH);
    cuGraphDestroy(graph);
}

static void exhausted_memory_is_named(void **state)
{
    fixture *f = *state;
    set_last_pick(f, 0);
    mock_cuda.most_bytes = mock_cuda.bytes + 4096;
    expect_failure(enqueue(f), &f->error, FUS_NO_MEMORY,
                   "65536 bytes of weights: the CUDA device is out of memory");
    mock_cuda.most_bytes += 65536;
    expect_failure(enqueue(f), &f->error, FUS_NO_MEMORY,
                   "bytes of working memory: the CUDA device is out of memory");
    mock_cuda.most_bytes = 0;
    expect_sum(f, 1);
}

/* A library that fails while it is set up has a stand-in, so not every failure fails the run. */
static void any_call_may_fail_and_the_next_run_succeeds(void **state)
{
    fixture *f = *state;
    int failures = 0;
    for (int call = 1, left = 0; left == 0; call++) {
        load(f, "fast", "0");
        set_last_pick(f, 0);
        mock_cuda.calls_to_fail = call;
        const fus_status status = enqueue(f);
        left = mock_cuda.calls_to_fail;
        mock_cuda.calls_to_fail = 0;
        if (status != FUS_OK)
            expect_failure(status, &f->error, FUS_SYSTEM, "the mock was told to fail");
        failures += status != FUS_OK;
        expect_sum(f, call % ROWS);
        settle();
    }
    assert_in_range(failures, 12, 100);
}

static void tf32_needs_the_option_fast(void **state)
{
    expect_sum(*state, 1);
    assert_false(mock_cuda.used_tf32);
    load(*state, "fast", "1");
    expect_sum(*state, 1);
    assert_true(mock_cuda.used_tf32);
}

static void a_shape_cannot_come_from_a_device(void **state)
{
    fixture *f = *state;
    fus_builder *builder;
    expect_ok(fus_builder_new(20, &builder, &f->error), &f->error);
    fus_builder_input(builder, &(fus_port){"shape", FUS_I64, 1, .shape = {1}});
    fus_builder_node(builder, "ConstantOfShape", NAMES("shape"), NAMES("y"));
    adopt(f, finish(builder, "fast", "0"));
    fus_tensor shape = {(int64_t[]){3}, FUS_I64, 1, .shape = {1}}, y = {0};
    expect_ok(fus_prepare(f->context, &shape, &y, &f->error), &f->error);
    shape.data = f->picks.data;
    expect_failure(fus_prepare(f->context, &shape, &y, &f->error), &f->error, FUS_INVALID,
                   "the values of input 0 are needed, but it has no data in host memory");
}

/* The picks are still on their way, on the caller's stream, when the run starts. */
static void a_stage_answers_in_the_order_of_the_stream(void **state)
{
    fixture *f = *state;
    fus_builder *builder;
    expect_ok(fus_builder_new(20, &builder, &f->error), &f->error);
    fus_builder_input(builder, &(fus_port){"picks", FUS_I64, 1, .shape = {PICKS}});
    fus_builder_node(builder, "NonZero", NAMES("picks"), NAMES("y"));
    adopt(f, finish(builder, "fast", "0"));
    set_last_pick(f, 1);
    const int64_t picks[PICKS] = {[3] = 1, [40] = 1};
    enter(0);
    assert_int_equal(
        cuMemcpyAsync((uintptr_t)f->picks.data, (uintptr_t)picks, sizeof picks, f->stream),
        CUDA_SUCCESS);
    leave();
    f->sums = (fus_tensor){f->sums.data, FUS_I64, 2, .shape = {1, 2}};
    expect_ok(enqueue(f), &f->error);
    expect_ok(synchronize(f), &f->error);
    int64_t places[2];
    copy(places, f->sums.data, sizeof places);
    assert_memory_equal(places, ((int64_t[]){3, 40}), sizeof places);

    CUgraph graph;
    expect_failure(capture(f, &graph), &f->error, FUS_INVALID, "a shape that depends on data");
    cuGraphDestroy(graph);
}

static void the_cpu_has_no_streams(void **state)
{
    fixture *f = *state;
    load(f, "target", "cpu");
    expect_failure(enqueue(f), &f->error, FUS_INVALID, "the target 'cpu' has no streams");
}

#define with_fixture(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_fixture(host_tensors_are_copied_there_and_back),
        with_fixture(a_run_waits_only_for_its_checks),
        with_fixture(a_bad_index_fails_its_own_run),
        with_fixture(a_model_may_be_freed_while_it_runs_and_another_is_captured),
        with_fixture(a_replay_follows_new_addresses_and_sizes),
        with_fixture(a_graph_captures_a_run),
        with_fixture(what_cannot_be_captured_is_refused),
        with_fixture(misaligned_tensors_are_copied),
        with_fixture(a_run_follows_its_tensors_to_their_device),
        with_fixture(new_shapes_share_weights_and_kernels),
        with_fixture(a_family_ends_where_the_library_starts),
        with_fixture(the_library_may_decline_one_shape_of_a_family),
        with_fixture(a_graph_outlives_the_shape_that_it_captured),
        with_fixture(exhausted_memory_is_named),
        with_fixture(any_call_may_fail_and_the_next_run_succeeds),
        with_fixture(tf32_needs_the_option_fast),
        with_fixture(a_shape_cannot_come_from_a_device),
        with_fixture(a_stage_answers_in_the_order_of_the_stream),
        with_fixture(the_cpu_has_no_streams),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
