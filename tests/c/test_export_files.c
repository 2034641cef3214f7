#include "base/files.h"
#include "base/folder.h"
#include "support/system.h"

#include <stdio.h>
#include <unistd.h>

static fus_error error;

/* The arguments are names and texts in turn. */
#define export_texts(...) export_list((const char *[]){__VA_ARGS__, NULL})

static fus_status write_export(void *job, fus_error *failure)
{
    return fus_write_folder(job, "an export/here", failure);
}

static fus_status export_list(const char *const *words)
{
    fus_arena arena = {0};
    fus_folder export = {.arena = &arena};
    for (; *words; words += 2)
        fus_folder_text(&export, words[0], words[1]);
    fus_status status = fus_guarded(write_export, &export, &error);
    fus_arena_release(&arena);
    return status;
}

static void expect_text(const char *path, const char *text)
{
    fus_arena arena = {0};
    size_t size = 0;
    const char *found = fus_read_up_to(&arena, path, 1000, &size);
    assert_non_null(found);
    assert_string_equal(found, text);
    fus_arena_release(&arena);
}

static void a_second_export_replaces_the_first(void **state)
{
    (void)state;
    write_file("an export/here/notes.txt", "mine");
    expect_ok(export_texts("a.c", "1", "src/b.c", "2", "old.c", "3", "edited.c", "4"), &error);
    write_file("an export/here/edited.c", "mine now");
    expect_ok(export_texts("a.c", "5", "src/b.c", "2"), &error);
    expect_text("an export/here/a.c", "5");
    expect_text("an export/here/src/b.c", "2");
    expect_text("an export/here/notes.txt", "mine");
    expect_text("an export/here/edited.c", "mine now");
    assert_int_equal(count_files("an export/here/old.c"), 0);
    assert_int_equal(count_files("an export/here/.f*"), 1);
}

/* Users' folders hold this format, so it is read for good. */
static void a_record_of_format_1_is_read(void **state)
{
    (void)state;
    write_file("an export/here/a.c", "1");
    write_file("an export/here/.fusile-export",
               "Files that `fusile export` wrote, and may replace while they are unchanged. "
               "Format 1.\ndf3ce784d856334d65cd25028f98f158 a.c\n");
    expect_ok(export_texts("a.c", "2"), &error);
    expect_text("an export/here/a.c", "2");
}

static void a_file_of_the_users_stops_the_export(void **state)
{
    (void)state;
    write_file("an export/here/Makefile", "mine");
    expect_failure(export_texts("a.c", "1", "Makefile", "2"), &error, FUS_INVALID,
                   "here/Makefile is in the way");
    expect_text("an export/here/Makefile", "mine");
    assert_int_equal(count_files("an export/here/*"), 1);
}

static void an_edited_file_stops_the_export(void **state)
{
    (void)state;
    expect_ok(export_texts("a.c", "1", "b.c", "2"), &error);
    write_file("an export/here/b.c", "1");
    expect_failure(export_texts("a.c", "3", "b.c", "4"), &error, FUS_INVALID, "b.c is in the way");
    expect_text("an export/here/a.c", "1");
    expect_text("an export/here/b.c", "1");
}

static void a_link_is_not_written_through(void **state)
{
    (void)state;
    expect_ok(export_texts("a.c", "1"), &error);
    assert_int_equal(rename("an export/here/a.c", "kept.c"), 0);
    assert_int_equal(symlink("../../kept.c", "an export/here/a.c"), 0);
    expect_failure(export_texts("a.c", "2"), &error, FUS_INVALID, "a.c is in the way");
    expect_text("kept.c", "1");
}

static void a_file_in_place_of_the_folder_is_named(void **state)
{
    (void)state;
    write_file("an export/here", "mine");
    expect_failure(export_texts("a.c", "1"), &error, FUS_SYSTEM, "Not a directory");
    expect_text("an export/here", "mine");
}

/* The file is in the way at the root, so that even a failure of this test writes nothing there. */
static void an_empty_name_is_not_the_root(void **state)
{
    (void)state;
    fus_arena arena = {0};
    fus_folder export = {.arena = &arena};
    fus_folder_text(&export, "dev", "1");
    expect_failure(fus_write_folder(&export, "", &error), &error, FUS_INVALID,
                   "the folder's name is empty");
    fus_arena_release(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_directory(a_second_export_replaces_the_first),
        test_in_directory(a_record_of_format_1_is_read),
        test_in_directory(a_file_of_the_users_stops_the_export),
        test_in_directory(an_edited_file_stops_the_export),
        test_in_directory(a_link_is_not_written_through),
        test_in_directory(a_file_in_place_of_the_folder_is_named),
        cmocka_unit_test(an_empty_name_is_not_the_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
