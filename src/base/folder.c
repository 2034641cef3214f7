#include "base/folder.h"

#include "base/files.h"
#include "base/hash.h"
#include "base/replace.h"
#include "base/writer.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The folder's record of what export wrote: a heading, then a line "HASH NAME" for each file. */
#define RECORD_NAME ".fusile-export"
#define RECORD_HEADING \
    "Files that `fusile export` wrote, and may replace while they are unchanged. Format 1.\n"

typedef struct {
    fus_arena *arena;
    const char *path;
    const char *record; /* Of earlier exports. */
} destination;

void fus_folder_bytes(fus_folder *export, const char *name, const void *bytes, size_t size)
{
    FUS_PUSH(export->arena, export->files, (fus_folder_file){name, bytes, size});
}

void fus_folder_text(fus_folder *export, const char *name, const char *text)
{
    fus_folder_bytes(export, name, text, strlen(text));
}

static char *path_of(const destination *folder, const char *name)
{
    return fus_format(folder->arena, "%s/%s", folder->path, name);
}

static const char *record_line(fus_arena *arena, const fus_folder_file *file)
{
    fus_digits digits = fus_hash_digits(fus_hash_bytes(file->bytes, file->size));
    return fus_format(arena, "%s %s\n", digits.text, file->name);
}

static bool exists(const char *path)
{
    struct stat found;
    return lstat(path, &found) == 0;
}

/* A link is never export's own, wherever it leads. */
static const char *read_plain_file(fus_arena *arena, const char *path, size_t *size)
{
    struct stat found;
    bool is_plain = lstat(path, &found) == 0 && S_ISREG(found.st_mode);
    return is_plain ? fus_read_up_to(arena, path, INT64_MAX, size) : NULL;
}

/* The record's line for a file that is as export wrote it; else NULL. */
static const char *line_if_exported(const destination *folder, const char *name)
{
    fus_folder_file file = {.name = name};
    file.bytes = read_plain_file(folder->arena, path_of(folder, name), &file.size);
    const char *line = file.bytes ? record_line(folder->arena, &file) : NULL;
    return line && strstr(folder->record, line) ? line : NULL;
}

static fus_status refuse(const char *path, fus_error *error)
{
    return fus_fail(error, FUS_INVALID,
                    "%s is in the way: export did not write it, or it has been changed since; "
                    "move it, or choose another folder",
                    path);
}

static fus_status read_record(destination *folder, fus_error *error)
{
    const char *path = path_of(folder, RECORD_NAME);
    size_t size = 0;
    folder->record = exists(path) ? read_plain_file(folder->arena, path, &size) : RECORD_HEADING;
    if (!folder->record || strncmp(folder->record, RECORD_HEADING, strlen(RECORD_HEADING)) != 0)
        return refuse(path, error);
    return FUS_OK;
}

static bool has_file(const fus_folder *export, const char *name)
{
    for (uint32_t i = 0; i < export->files.count; i++)
        if (strcmp(export->files.items[i].name, name) == 0)
            return true;
    return false;
}

typedef FUS_LIST(const char *) path_list;

/* The files of earlier exports that this one lacks. */
static path_list find_outdated(const destination *folder, const fus_folder *export)
{
    path_list paths = {0};
    char *lines = fus_format(folder->arena, "%s", folder->record + strlen(RECORD_HEADING));
    for (const char *line; (line = strsep(&lines, "\n"));) {
        const char *space = strchr(line, ' ');
        const char *name = space ? space + 1 : NULL;
        if (name && !strstr(name, "..") && !has_file(export, name) &&
            line_if_exported(folder, name))
            FUS_PUSH(folder->arena, paths, path_of(folder, name));
    }
    return paths;
}

static fus_output_file record_file(const destination *folder, const char *start, const char *rest)
{
    return (fus_output_file){path_of(folder, RECORD_NAME),
                             {{start, strlen(start)}, {rest, strlen(rest)}}};
}

static fus_status make_parents(fus_arena *arena, const char *path, fus_error *error)
{
    int length = (int)(strrchr(path, '/') - path);
    return fus_make_directories(arena, fus_format(arena, "%.*s", length, path), ACCESSPERMS, error);
}

fus_status fus_write_folder(const fus_folder *export, const char *folder, fus_error *error)
{
    if (!*folder) /* Its files would be those of the root. */
        return fus_fail(error, FUS_INVALID, "the folder's name is empty");
    fus_arena *arena = export->arena;
    destination into = {.arena = arena, .path = folder};
    /* First, since a path such as new/.. leads to the files in the way only once new/ is there. */
    FUS_TRY(fus_make_directories(arena, folder, ACCESSPERMS, error));
    FUS_TRY(read_record(&into, error));
    const path_list outdated = find_outdated(&into, export);
    for (uint32_t i = 0; i < outdated.count; i++)
        FUS_TRY(fus_check_unread(&export->read, outdated.items[i], error));

    fus_output_file *outputs = FUS_NEW(arena, fus_output_file, export->files.count + 1);
    uint32_t count = 1;
    fus_writer lines = {.arena = arena};
    for (uint32_t i = 0; i < export->files.count; i++) {
        const fus_folder_file *file = &export->files.items[i];
        const char *path = path_of(&into, file->name);
        const char *old = line_if_exported(&into, file->name), *line = record_line(arena, file);
        if (!old && exists(path))
            return refuse(path, error);
        if (!old || strcmp(old, line) != 0) /* So that make rebuilds only what has changed. */
            outputs[count++] = (fus_output_file){path, {{file->bytes, file->size}}};
        fus_write(&lines, "%s", line);
    }

    /* The record goes first and lists both generations, so an export that is killed can be redone.
     */
    outputs[0] = record_file(&into, into.record, fus_text(&lines));
    for (uint32_t i = 0; i < count; i++)
        FUS_TRY(make_parents(arena, outputs[i].path, error));
    FUS_TRY(fus_replace_files(arena, outputs, count, &export->read, error));
    for (uint32_t i = 0; i < outdated.count; i++)
        (void)unlink(outdated.items[i]);
    fus_output_file record = record_file(&into, RECORD_HEADING, fus_text(&lines));
    return fus_replace_files(arena, &record, 1, &export->read, error);
}
