/* Loads and stores of every dtype and lane count, against pages that fault. */
#include "vectors/probes.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const fus_isa *isa;
    const memory_probe *probe;
    access_kind kind;
    int stride, count;
    bool at_start;
} trial;

static void check_access(trial t)
{
    fus_dtype dtype = t.probe->dtype;
    int size = (int)fus_dtype_size(dtype), bytes = (abs(t.stride) * (t.count - 1) + 1) * size;
    int first = t.stride < 0 ? bytes - size : 0;
    unsigned char *memory = fenced(0, bytes, t.at_start), expected_memory[3 * 8 * MOST_LANES];
    scramble(memory, bytes);
    if (dtype == FUS_BOOL)
        memory[next_random() % bytes] = 0;
    memcpy(expected_memory, memory, bytes);

    lanes vector = {0}, expected = {0};
    for (int i = 0; i < t.isa->lanes; i++)
        vector.lane[i] = awkward_lane(dtype);
    if (t.kind >= STORE)
        expected = vector;
    for (int i = 0; i < t.count; i++) {
        unsigned char *element = &expected_memory[first + i * t.stride * size];
        uint64_t bits = dtype == FUS_BOOL ? vector.lane[i] & 1 : vector.lane[i];
        if (t.kind >= STORE) {
            memcpy(element, &bits, size);
        } else {
            memcpy(&bits, element, size);
            expected.lane[i] = lane_of_bits(dtype, bits);
        }
    }
    t.probe->access(t.kind, memory + first, t.stride, t.count, &vector);
    assert_memory_equal(&vector, &expected, sizeof vector);
    assert_memory_equal(memory, expected_memory, bytes);
}

static void check_kind(const fus_isa *isa, access_kind kind, int stride, int least_count)
{
    for (const memory_probe *probe = probes_of(isa)->memory; probe->dtype; probe++)
        for (int count = least_count; count <= isa->lanes; count++)
            for (int round = 0; round < 8; round++)
                check_access((trial){isa, probe, kind, stride, count, round % 2});
}

static void contiguous_lanes_touch_nothing_else(void **state)
{
    check_kind(*state, LOAD, 1, 1);
    check_kind(*state, STORE, 1, 1);
}

static void scattered_lanes_touch_nothing_else(void **state)
{
    for (int stride = -3; stride <= 3; stride++) {
        check_kind(*state, LOAD_STRIDED, stride, 1);
        check_kind(*state, GATHER, stride, 1);
        check_kind(*state, STORE_STRIDED, stride, 1);
    }
}

static void whole_vectors_splat_and_stream(void **state)
{
    const fus_isa *isa = *state;
    check_kind(isa, SPLAT, 0, isa->lanes);
    check_kind(isa, STREAM, 1, isa->lanes);
}

static void positions_have_64_bits(void **state)
{
    const fus_isa *isa = *state;
    const fus_index origin = 5LL << 32, step = -(1LL << 31) - 1;
    lanes vector;
    assert_int_equal(probes_of(isa)->positions(origin, step, &vector), origin);
    for (int i = 0; i < isa->lanes; i++)
        assert_int_equal(vector.lane[i], origin + i * step);
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(contiguous_lanes_touch_nothing_else),
        cmocka_unit_test(scattered_lanes_touch_nothing_else),
        cmocka_unit_test(whole_vectors_splat_and_stream),
        cmocka_unit_test(positions_have_64_bits),
    };
    return run_on_each_isa(tests, FUS_COUNT(tests));
}
