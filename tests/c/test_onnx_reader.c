/* The reader on bytes that are put together here, so that the sanitizers see it at work. */
#include "frontend/load.h"
#include "support/test.h"

#include <string.h>

static fus_arena arena;

typedef struct {
    const unsigned char *bytes;
    size_t size;
} wire;

static wire join(const wire *parts, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += parts[i].size;
    unsigned char *bytes = fus_alloc(&arena, size, 1);
    for (size_t i = 0, at = 0; i < count; at += parts[i++].size)
        memcpy(bytes + at, parts[i].bytes, parts[i].size);
    return (wire){bytes, size};
}

#define JOIN(...) join((const wire[]){__VA_ARGS__}, sizeof(wire[]){__VA_ARGS__} / sizeof(wire))

static wire varint(uint64_t value)
{
    unsigned char *bytes = fus_alloc(&arena, 10, 1);
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (unsigned char)(value | 0x80);
    bytes[size++] = (unsigned char)value;
    return (wire){bytes, size};
}

static wire number(uint64_t field, int64_t value)
{
    return JOIN(varint(field << 3), varint((uint64_t)value));
}

static wire nested(uint64_t field, wire content)
{
    return JOIN(varint(field << 3 | 2), varint(content.size), content);
}

static wire text(uint64_t field, const char *value)
{
    return nested(field, (wire){(const unsigned char *)value, strlen(value)});
}

static wire model_with(wire graph)
{
    return JOIN(number(1, 10), nested(7, graph), nested(8, number(2, 21)));
}

static wire weight(const char *name, int64_t count)
{
    size_t size = (size_t)count * sizeof(float);
    wire raw = {fus_alloc(&arena, size, 1), size};
    return nested(5, JOIN(number(1, count), number(2, FUS_F32), text(8, name), nested(9, raw)));
}

static wire integer_attribute(const char *name, int64_t value)
{
    return nested(5, JOIN(text(1, name), number(3, value), number(20, 2)));
}

/* y = Softmax(Concat(w, w)). */
static wire small_model(int64_t weights)
{
    wire concat = JOIN(text(1, "w"), text(1, "w"), text(2, "c"), text(4, "Concat"),
                       integer_attribute("axis", 0));
    wire softmax = JOIN(text(1, "c"), text(2, "y"), text(4, "Softmax"));
    return model_with(JOIN(nested(1, concat), nested(1, softmax), weight("w", weights),
                           nested(12, text(1, "y"))));
}

static void large_weights_start_on_a_cache_line(void **state)
{
    (void)state;
    for (int64_t count = 1000; count < 1004; count++) {
        wire model = small_model(count);
        fus_program *program;
        fus_error error;
        expect_ok(fus_read_bytes(model.bytes, model.size, NULL, &program, &error), &error);
        fus_value_id id = program->nodes.items[0].inputs.items[0];
        assert_int_equal((uintptr_t)program->values.items[id.index].literal->data % 64, 0);
        fus_program_free(program);
    }
}

static void every_cut_is_refused(void **state)
{
    (void)state;
    wire model = small_model(3);
    for (size_t size = 1; size < model.size; size++) {
        fus_program *program;
        fus_error error;
        expect_failure(fus_read_bytes(model.bytes, size, NULL, &program, &error), &error,
                       FUS_INVALID, "cut short");
    }
}

static fus_status lower_without_inputs(void *program, fus_error *error)
{
    fus_graph graph;
    *error = (fus_error){0};
    fus_graph_init(&graph, &arena, NULL, error);
    return fus_lower(program, NULL, &graph);
}

static void every_flipped_bit_is_read_or_refused(void **state)
{
    (void)state;
    wire model = small_model(3);
    int counts[FUS_INTERNAL + 1] = {0};
    for (size_t bit = 0; bit < 8 * model.size; bit++) {
        unsigned char *bytes = fus_copy(&arena, model.bytes, model.size, 1);
        bytes[bit / 8] ^= 1 << bit % 8;
        fus_program *program = NULL;
        fus_error error;
        fus_status status = fus_read_bytes(bytes, model.size, NULL, &program, &error);
        if (status == FUS_OK && program->inputs.count == 0)
            status = fus_guarded(lower_without_inputs, program, &error);
        counts[status]++;
        fus_program_free(program);
    }
    assert_true(counts[FUS_OK] > 0 && counts[FUS_INVALID] > 0 && counts[FUS_UNSUPPORTED] > 0);
    assert_int_equal(counts[FUS_NO_MEMORY] + counts[FUS_SYSTEM] + counts[FUS_INTERNAL], 0);
}

static void nested_graphs_are_not_entered(void **state)
{
    (void)state;
    /* The branch is not protobuf at all, which a reader that looked inside would report. */
    wire branch = JOIN(text(1, "then_branch"), text(6, "\xff\xff"), number(20, 5));
    wire model = model_with(JOIN(nested(1, JOIN(text(2, "y"), text(4, "Each"), nested(5, branch))),
                                 nested(12, text(1, "y"))));
    fus_program *program;
    fus_error error;
    expect_failure(fus_read_bytes(model.bytes, model.size, NULL, &program, &error), &error,
                   FUS_UNSUPPORTED, "operator Each");
}

static int release_arena(void **state)
{
    (void)state;
    fus_arena_release(&arena);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_weights_start_on_a_cache_line),
        cmocka_unit_test(every_cut_is_refused),
        cmocka_unit_test(every_flipped_bit_is_read_or_refused),
        cmocka_unit_test(nested_graphs_are_not_entered),
    };
    return cmocka_run_group_tests(tests, NULL, release_arena);
}
