/* Arenas, hashes, text, statuses and the store. */
#include "base/integer.h"
#include "base/store.h"
#include "base/writer.h"
#include "support/system.h"

#include <stdalign.h>
#include <string.h>

static void memory_is_zeroed_aligned_and_apart(void **state)
{
    (void)state;
    fus_arena arena = {0};
    for (size_t size = 1; size < 100000; size = size * 5 / 4 + 1) {
        unsigned char *bytes = fus_alloc(&arena, size, 1);
        assert_int_equal((uintptr_t)bytes % alignof(max_align_t), 0);
        for (size_t i = 0; i < size; i++)
            assert_int_equal(bytes[i]++, 0);
    }
    FUS_LIST(int) list = {0};
    for (int i = 0; i < 5000; i++)
        FUS_PUSH(&arena, list, i * i);
    for (int i = 0; i < 5000; i++)
        assert_int_equal(list.items[i], i * i);
    fus_arena_release(&arena);
}

static fus_status allocate_too_much(void *arena, fus_error *error)
{
    (void)error;
    fus_alloc(arena, SIZE_MAX / 2, 4);
    return FUS_OK;
}

static fus_status fail_within_and_then_without(void *arena, fus_error *error)
{
    expect_failure(fus_guarded(allocate_too_much, arena, error), error, FUS_NO_MEMORY, "memory");
    fus_alloc(arena, 1, 1);
    return allocate_too_much(arena, error);
}

static void exhausted_memory_unwinds_to_the_innermost_guard(void **state)
{
    (void)state;
    fus_arena arena = {0};
    fus_error error;
    assert_int_equal(fus_guarded(fail_within_and_then_without, &arena, &error), FUS_NO_MEMORY);
    assert_non_null(arena.blocks);
    fus_arena_release(&arena);
}

static void a_table_tells_keys_by_all_their_bits(void **state)
{
    (void)state;
    fus_arena arena = {0};
    fus_table table = {0};
    assert_int_equal(fus_table_get(&table, (fus_hash){0}), FUS_ABSENT);
    for (uint32_t i = 0; i < 1000; i++)
        fus_table_set(&arena, &table, (fus_hash){i % 3, i}, i);
    fus_table_set(&arena, &table, (fus_hash){0, 0}, 77);
    assert_int_equal(table.count, 1000);
    for (uint32_t i = 0; i < 1000; i++) {
        assert_int_equal(fus_table_get(&table, (fus_hash){i % 3, i}), i ? i : 77);
        assert_int_equal(fus_table_get(&table, (fus_hash){i % 3 + 1, i}), FUS_ABSENT);
    }
    assert_false(fus_hash_equal(fus_hash_extend(fus_hash_text("a"), "bc", 2),
                                fus_hash_extend(fus_hash_text("ab"), "c", 1)));
    fus_arena_release(&arena);
}

static void division_rounds_as_named(void **state)
{
    (void)state;
    for (int64_t x = -20; x <= 20; x++) {
        assert_in_range(x - 6 * fus_floor_div(x, 6), 0, 5);
        assert_in_range(6 * fus_ceil_div(x, 6) - x, 0, 5);
    }
    int visited = 0;
    FUS_EACH_BIT (bit, 0x80000005U)
        visited = 100 * visited + bit + 1;
    assert_int_equal(visited, 10332);
}

static void the_writer_owns_braces_and_indentation(void **state)
{
    (void)state;
    fus_arena arena = {0};
    fus_writer writer = {.arena = &arena};
    assert_string_equal(fus_text(&writer), "");
    fus_open(&writer, "if (%s)", "a");
    fus_write(&writer, "b = ");
    fus_line(&writer, "%d;", 1);
    fus_end_line(&writer);
    fus_close(&writer);
    assert_string_equal(fus_text(&writer), "if (a) {\n    b = 1;\n\n}\n");
    fus_arena_release(&arena);
}

static void a_message_gains_a_place_and_shows_where_it_is_cut(void **state)
{
    (void)state;
    fus_error error;
    fus_describe(&error, FUS_SYSTEM, "100%% %s", "wrong");
    fus_locate(&error, "line %d", 3);
    expect_failure(error.status, &error, FUS_SYSTEM, "line 3: 100% wrong");
    fus_locate(&error, "%5000d", 1);
    assert_string_equal(error.message + sizeof error.message - sizeof " ...", " ...");
}

enum { ENTRY_BYTES = 1000 };

static fus_status count_fill(void *fill_count, void *bytes, fus_error *error)
{
    if (*(char *)bytes != 0)
        return fus_fail(error, FUS_INTERNAL, "not zeroed");
    memset(bytes, ++*(int *)fill_count, ENTRY_BYTES);
    return FUS_OK;
}

static const char *lease(fus_leases *leases, const char *key, int *fill_count)
{
    const void *bytes = NULL;
    fus_error error;
    expect_ok(
        fus_lease(leases, fus_hash_text(key), ENTRY_BYTES, count_fill, fill_count, &bytes, &error),
        &error);
    assert_int_equal((uintptr_t)bytes % 64, 0);
    return bytes;
}

static void an_entry_lives_while_it_is_leased(void **state)
{
    fus_arena arena = {0};
    fus_leases first = {.store = *state, .arena = &arena}, second = first;
    int fill_count = 0;
    const char *shared = lease(&first, "weight", &fill_count);
    assert_ptr_equal(lease(&second, "weight", &fill_count), shared);
    assert_int_equal(*lease(&first, "other", &fill_count), 2);
    fus_return_leases(&first);
    assert_int_equal(*lease(&second, "weight", &fill_count), 1);
    assert_int_equal(*lease(&second, "other", &fill_count), 3);
    fus_return_leases(&second);
    fus_arena_release(&arena);
}

static fus_status fill_beyond_memory(void *arena, void *bytes, fus_error *error)
{
    (void)bytes;
    return allocate_too_much(arena, error);
}

static void a_failed_fill_leaves_no_entry(void **state)
{
    fus_arena arena = {0};
    fus_leases leases = {.store = *state, .arena = &arena};
    const fus_hash key = fus_hash_text("weight");
    const void *bytes;
    fus_error error;
    int fill_count = 0;
    expect_failure(fus_lease(&leases, key, 8, fill_beyond_memory, &arena, &bytes, &error), &error,
                   FUS_NO_MEMORY, "out of memory");
    expect_failure(fus_lease(&leases, key, SIZE_MAX, count_fill, &fill_count, &bytes, &error),
                   &error, FUS_NO_MEMORY, "bytes of constants");
    assert_int_equal(*lease(&leases, "weight", &fill_count), 1);
    fus_return_leases(&leases);
    fus_arena_release(&arena);
}

enum { THREADS = 4, KEYS = 2000 };

typedef struct {
    fus_arena arenas[THREADS];
    fus_leases leases[THREADS];
    const void *bytes[THREADS][KEYS];
} race;

static void lease_every_key(void *job, int thread)
{
    race *shared = job;
    for (uint64_t key = 0; key < KEYS; key++)
        (void)fus_lease(&shared->leases[thread], (fus_hash){key, 0}, ENTRY_BYTES, count_fill,
                        &(int){0}, &shared->bytes[thread][key], NULL);
}

static void racing_threads_get_one_entry(void **state)
{
    static race shared;
    for (int t = 0; t < THREADS; t++)
        shared.leases[t] = (fus_leases){.store = *state, .arena = &shared.arenas[t]};
    run_on_threads(lease_every_key, &shared, THREADS);
    assert_non_null(shared.bytes[0][KEYS - 1]);
    for (int t = 0; t < THREADS; t++) {
        assert_memory_equal(shared.bytes[t], shared.bytes[0], sizeof shared.bytes[0]);
        fus_return_leases(&shared.leases[t]);
        fus_arena_release(&shared.arenas[t]);
    }
}

static int new_store(void **state)
{
    fus_store *store = NULL;
    fus_status status = fus_store_new(&store, NULL);
    *state = store;
    return (int)status;
}

static int free_store(void **state)
{
    fus_store_free(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_is_zeroed_aligned_and_apart),
        cmocka_unit_test(exhausted_memory_unwinds_to_the_innermost_guard),
        cmocka_unit_test(a_table_tells_keys_by_all_their_bits),
        cmocka_unit_test(division_rounds_as_named),
        cmocka_unit_test(the_writer_owns_braces_and_indentation),
        cmocka_unit_test(a_message_gains_a_place_and_shows_where_it_is_cut),
        cmocka_unit_test(an_entry_lives_while_it_is_leased),
        cmocka_unit_test(a_failed_fill_leaves_no_entry),
        cmocka_unit_test(racing_threads_get_one_entry),
    };
    return cmocka_run_group_tests(tests, new_store, free_store);
}
