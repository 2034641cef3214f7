#include "base/buffer.h"
#include "base/integer.h"
#include "support/test.h"

#include <malloc.h>
#include <string.h>

enum { MEGABYTE = 1 << 20 };

static char *new_buffer(size_t size)
{
    fus_error error;
    void *buffer = NULL;
    expect_ok(fus_buffer_new(size, &buffer, &error), &error);
    assert_int_equal((uintptr_t)buffer % 64, 0);
    return buffer;
}

static void a_large_buffer_is_reused_where_it_fits_well(void **state)
{
    (void)state;
    char *spare = new_buffer(4 * MEGABYTE);
    fus_buffer_recycle(spare);
    char *larger = new_buffer(4 * MEGABYTE + 1), *far_smaller = new_buffer(MEGABYTE);
    assert_true(larger != spare && far_smaller != spare);
    char *first = new_buffer(3 * MEGABYTE), *second = new_buffer(3 * MEGABYTE);
    assert_true(first == spare && second != spare);
    memset(first, 1, 3 * MEGABYTE);
    char *const all[] = {larger, far_smaller, first, second};
    for (int i = 0; i < FUS_COUNT(all); i++)
        fus_buffer_free(all[i]);
}

static size_t allocated_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void spares_are_bounded(void **state)
{
    (void)state;
    size_t before = allocated_bytes();
    for (size_t size = 1; size < 300 * MEGABYTE; size += size / 3 + 1) {
        fus_buffer_recycle(new_buffer(size));
        assert_in_range(allocated_bytes(), 0, before + 257 * MEGABYTE);
    }
    fus_release_spare_buffers();
    assert_in_range(allocated_bytes(), 0, before + MEGABYTE / 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_buffer_is_reused_where_it_fits_well),
        cmocka_unit_test(spares_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
