#include "base/disk_cache.h"

#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define SCRATCH_PREFIX "fusile-build-"
#define SCRATCH_TEMPLATE SCRATCH_PREFIX "XXXXXX"

enum {
    SCRATCH_BYTES = 16 << 20, /* Ample for a build. */
    ABANDONED_SECONDS = 60 * 60,
};

static bool has_trusted_owner(const struct stat *status)
{
    return status->st_uid == geteuid() || status->st_uid == 0;
}

static bool is_private(const struct stat *status)
{
    return has_trusted_owner(status) && !(status->st_mode & (S_IWGRP | S_IWOTH));
}

fus_status fus_cache_open(fus_arena *arena, const char *directory, const char **cache,
                          fus_error *error)
{
    *cache = NULL;
    (void)fus_make_directories(arena, directory, S_IRWXU, NULL);
    char *path = FUS_NEW(arena, char, PATH_MAX);
    struct stat status;
    if (!realpath(directory, path) || stat(path, &status) != 0)
        return FUS_OK;
    if (!S_ISDIR(status.st_mode))
        return fus_fail(error, FUS_SYSTEM, "the cache '%s' is not a directory", directory);
    if (!has_trusted_owner(&status))
        return fus_fail(error, FUS_SYSTEM,
                        "the cache '%s', which holds code, belongs to another user (%u); set "
                        "FUSILE_CACHE_DIR to a directory of your own",
                        directory, status.st_uid);
    if (!is_private(&status))
        return fus_fail(error, FUS_SYSTEM,
                        "other users can write to the cache '%s' (mode %o), which holds code; use "
                        "a directory that only you can write to (chmod go-w)",
                        directory, status.st_mode & ALLPERMS);
    *cache = path;
    return FUS_OK;
}

static const char *link_path(fus_arena *arena, const char *cache, fus_hash key)
{
    return fus_format(arena, "%s/%s.fn", cache, fus_hash_digits(key).text);
}

/* Where a library with these bytes belongs. NULL if it cannot be read. */
static const char *path_by_content(fus_arena *arena, const char *cache, const char *library)
{
    size_t size;
    const char *bytes = fus_read_up_to(arena, library, FUS_CACHE_BYTES, &size);
    if (!bytes)
        return NULL;
    return fus_format(arena, "%s/%s.so", cache, fus_hash_digits(fus_hash_bytes(bytes, size)).text);
}

const char *fus_cache_find(fus_arena *arena, const char *cache, fus_hash key)
{
    char name[NAME_MAX + 1] = "";
    if (readlink(link_path(arena, cache, key), name, NAME_MAX) < 0)
        return NULL;
    const char *path = fus_format(arena, "%s/%s", cache, name);
    struct stat status;
    if (lstat(path, &status) != 0 || !is_private(&status))
        return NULL;
    const char *rightful_path = path_by_content(arena, cache, path);
    if (!rightful_path || strcmp(path, rightful_path) != 0)
        return NULL;
    utimensat(AT_FDCWD, path, NULL, 0); /* Marks it as recently used. */
    return path;
}

static bool has_room(const char *directory)
{
    struct statvfs disk;
    return statvfs(directory, &disk) == 0 && disk.f_bavail * disk.f_frsize >= SCRATCH_BYTES;
}

static bool forbids_execution(const char *directory)
{
    struct statvfs disk;
    return statvfs(directory, &disk) == 0 && disk.f_flag & ST_NOEXEC;
}

const char *fus_temporary_directory(fus_arena *arena)
{
    const char *temporary = secure_getenv("TMPDIR");
    return fus_format(arena, "%s", temporary && *temporary ? temporary : P_tmpdir);
}

fus_status fus_make_scratch(fus_arena *arena, const char *cache, const char *temporary,
                            const char **scratch, fus_error *error)
{
    if (cache && has_room(cache) && !forbids_execution(cache) &&
        (*scratch = mkdtemp(fus_format(arena, "%s/" SCRATCH_TEMPLATE, cache))))
        return FUS_OK;
    if (forbids_execution(temporary))
        return fus_fail(error, FUS_SYSTEM,
                        "kernels cannot be loaded from '%s', which is mounted noexec; set "
                        "FUSILE_CACHE_DIR to a writable directory on another file system",
                        temporary);
    if ((*scratch = mkdtemp(fus_format(arena, "%s/" SCRATCH_TEMPLATE, temporary))))
        return FUS_OK;
    return fus_fail(error, FUS_SYSTEM, "cannot make a directory in '%s' for the C compiler: %s",
                    temporary, strerror(errno));
}

const char *fus_cache_adopt(fus_arena *arena, const char *cache, const char *library)
{
    const char *path = path_by_content(arena, cache, library);
    struct stat status;
    if (!path || stat(library, &status) != 0)
        return NULL;
    bool is_moved = chmod(library, status.st_mode & ~(mode_t)(S_IWGRP | S_IWOTH)) == 0 &&
                    rename(library, path) == 0;
    return is_moved ? path : NULL;
}

bool fus_cache_link(fus_arena *arena, const char *cache, fus_hash key, const char *library)
{
    const char *path = link_path(arena, cache, key);
    const char *target = basename(library);
    if (symlink(target, path) == 0)
        return true;
    (void)unlink(path);
    return symlink(target, path) == 0 || errno == EEXIST; /* Another process may be quicker. */
}

/* Upkeep */

typedef struct {
    const char *path;
    int64_t bytes;
    struct timespec used;
} cached_file;

typedef struct {
    const char *directory;
    fus_arena arena;
    DIR *stream;
    FUS_LIST(cached_file) libraries, builds;
    FUS_LIST(const char *) links;
    int64_t bytes; /* In the libraries. */
} inventory;

static bool is_hash_with(const char *name, const char *suffix)
{
    size_t digits = strspn(name, "0123456789abcdef");
    return digits == FUS_HASH_DIGITS && strcmp(name + digits, suffix) == 0;
}

static void list_file(inventory *stock, const char *name)
{
    const char *path = fus_format(&stock->arena, "%s/%s", stock->directory, name);
    struct stat status;
    if (is_hash_with(name, ".fn")) {
        FUS_PUSH(&stock->arena, stock->links, path);
    } else if (is_hash_with(name, ".so") && lstat(path, &status) == 0) {
        FUS_PUSH(&stock->arena, stock->libraries,
                 (cached_file){path, status.st_size, status.st_mtim});
        stock->bytes += status.st_size;
    } else if (fnmatch(SCRATCH_PREFIX "??????", name, 0) == 0 && lstat(path, &status) == 0) {
        FUS_PUSH(&stock->arena, stock->builds, (cached_file){path, 0, status.st_mtim});
    }
}

static fus_status list_files(void *job, fus_error *error)
{
    (void)error;
    inventory *stock = job;
    for (const struct dirent *entry; (entry = readdir(stock->stream));)
        list_file(stock, entry->d_name);
    return FUS_OK;
}

/* The caller releases the arena, whatever the result. */
static fus_status take_inventory(inventory *stock, fus_error *error)
{
    stock->stream = opendir(stock->directory);
    if (!stock->stream && errno == ENOENT)
        return FUS_OK;
    if (!stock->stream)
        return fus_fail(error, FUS_SYSTEM, "cannot read the cache '%s': %s", stock->directory,
                        strerror(errno));
    fus_status status = fus_guarded(list_files, stock, error);
    closedir(stock->stream);
    return status;
}

static int compare_last_use(const void *a, const void *b)
{
    struct timespec x = ((const cached_file *)a)->used, y = ((const cached_file *)b)->used;
    if (x.tv_sec != y.tv_sec)
        return x.tv_sec < y.tv_sec ? -1 : 1;
    return (x.tv_nsec > y.tv_nsec) - (x.tv_nsec < y.tv_nsec);
}

static fus_status remove_file(const char *path, fus_error *error)
{
    if (unlink(path) == 0 || errno == ENOENT)
        return FUS_OK;
    return fus_fail(error, FUS_SYSTEM, "cannot remove '%s': %s", path, strerror(errno));
}

/* Removes libraries until they take less than `target`, then the links that lead nowhere. */
static fus_status evict(inventory *stock, int64_t target, fus_error *error)
{
    cached_file *libraries = stock->libraries.items;
    if (stock->libraries.count > 0)
        qsort(libraries, stock->libraries.count, sizeof *libraries, compare_last_use);
    for (uint32_t i = 0; i < stock->libraries.count && stock->bytes >= target; i++) {
        FUS_TRY(remove_file(libraries[i].path, error));
        stock->bytes -= libraries[i].bytes;
    }
    for (uint32_t i = 0; i < stock->links.count; i++)
        if (target == 0 || access(stock->links.items[i], F_OK) != 0)
            FUS_TRY(remove_file(stock->links.items[i], error));
    return FUS_OK;
}

fus_status fus_cache_trim(const char *directory, int64_t limit, fus_error *error)
{
    inventory stock = {.directory = directory};
    fus_status status = take_inventory(&stock, error);
    for (uint32_t i = 0; i < stock.builds.count; i++)
        if (time(NULL) - stock.builds.items[i].used.tv_sec > ABANDONED_SECONDS)
            fus_remove_directory(stock.builds.items[i].path);
    /* Going well below the limit spares the next builds this work. */
    if (status == FUS_OK && stock.bytes >= limit)
        status = evict(&stock, limit - limit / 4, error);
    fus_arena_release(&stock.arena);
    return status;
}

fus_status fus_cache_clear(const char *directory, fus_error *error)
{
    return fus_cache_trim(directory, 0, error);
}

fus_status fus_cache_measure(const char *directory, fus_cache_usage *usage, fus_error *error)
{
    inventory stock = {.directory = directory};
    fus_status status = take_inventory(&stock, error);
    if (status == FUS_OK)
        *usage = (fus_cache_usage){stock.libraries.count, stock.bytes};
    fus_arena_release(&stock.arena);
    return status;
}

const char *fus_unsaved_warning(fus_arena *arena, const char *directory)
{
    return fus_format(arena,
                      "kernels cannot be saved in the cache '%s'%s, so each process compiles them "
                      "again; set FUSILE_CACHE_DIR to a directory that has free space, and allows "
                      "writing and execution",
                      *directory ? directory : "~/.cache/fusile",
                      *directory ? "" : ", as HOME is not set");
}
