#include "base/files.h"
#include "program/operator.h"
#include "support/test.h"

#include <string.h>

static const char *dtypes_text(fus_arena *arena, fus_dtypes dtypes)
{
    static const struct {
        fus_dtypes dtypes;
        const char *name;
    } groups[] = {{FUS_ALL_DTYPES, "any"},
                  {FUS_CODED_DTYPES, "coded"},
                  {FUS_NUMBERS, "numbers"},
                  {FUS_FLOATS, "floats"},
                  {FUS_INTS, "integers"},
                  {FUS_SIGNED_INTS, "signed integers"},
                  {FUS_UNSIGNED_INTS, "unsigned integers"}};
    for (size_t i = 0; i < sizeof groups / sizeof *groups; i++) {
        fus_dtypes rest = dtypes & ~groups[i].dtypes;
        if ((dtypes & groups[i].dtypes) == groups[i].dtypes)
            return rest ? fus_format(arena, "%s, %s", groups[i].name, dtypes_text(arena, rest))
                        : groups[i].name;
    }
    return fus_dtypes_text(arena, dtypes);
}

static void write_inputs(fus_writer *page, const fus_slot_rule *slots)
{
    for (const fus_slot_rule *slot = slots; slot->name; slot++) {
        fus_write(page, "%s%s%s%s", slot == slots ? "" : ", ", slot->name,
                  slot->form & FUS_OPTIONAL ? "?" : "", slot->form & FUS_VARIADIC ? "..." : "");
        if (slot->form & FUS_U)
            fus_write(page, " (U)");
        else if (!(slot->form & FUS_T))
            fus_write(page, " (%s)", dtypes_text(page->arena, slot->form & ~FUS_MARKS));
    }
}

static void write_attributes(fus_writer *page, const fus_operator *row)
{
    const char *lists[] = {row->required, row->attributes};
    const char *separator = "";
    for (int is_optional = 0; is_optional < 2; is_optional++) {
        char *rest = lists[is_optional] ? fus_format(page->arena, "%s", lists[is_optional]) : NULL;
        for (; rest; separator = ", ")
            fus_write(page, "%s%s%s", separator, strsep(&rest, " "), is_optional ? "?" : "");
    }
}

static bool is_public(const fus_operator *row)
{
    return !row->domain || strcmp(row->domain, FUS_MLIR_DOMAIN) != 0;
}

static void write_family(fus_writer *page, const fus_family *family)
{
    fus_write(page, "\n### %s\n\n", family->title);
    fus_line(page, "| Operator | From opset | T | Inputs | Attributes |");
    fus_line(page, "|---|---|---|---|---|");
    for (const fus_operator *row = family->rows; row->name && is_public(row); row++) {
        fus_write(page, "| %s | %d | %s | ", row->name, row->since,
                  dtypes_text(page->arena, row->dtypes));
        write_inputs(page, row->inputs);
        fus_write(page, " | ");
        write_attributes(page, row);
        fus_line(page, " |");
    }
}

static void the_manual_lists_every_row(void **state)
{
    (void)state;
    static const char path[] = FUS_TESTS_DIR "/../docs/reference/operators.md";
    static const char marker[] = "<!-- The rest is generated from src/ops. -->";
    fus_arena arena = {0};
    size_t size;
    const char *manual = fus_read_up_to(&arena, path, 1 << 20, &size);
    assert_non_null(manual);
    const char *table = strstr(manual, marker);
    assert_non_null(table);

    fus_writer page = {.arena = &arena};
    fus_line(&page, "%.*s%s", (int)(table - manual), manual, marker);
    for (const fus_family *family = fus_families; family->title; family++)
        if (is_public(family->rows))
            write_family(&page, family);
    expect_file(fus_text(&page), path);
    fus_arena_release(&arena);
}

/* A row that is out of order, or in a second family, would never be found. */
static void every_row_is_found_at_its_first_opset(void **state)
{
    (void)state;
    for (const fus_family *family = fus_families; family->title; family++)
        for (const fus_operator *row = family->rows; row->name; row++)
            assert_ptr_equal(
                fus_find_operator(row->domain ? row->domain : "", row->name, row->since), row);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_manual_lists_every_row),
        cmocka_unit_test(every_row_is_found_at_its_first_opset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
