#include "base/files.h"

#include "base/integer.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *fus_read_up_to(fus_arena *arena, const char *path, size_t limit, size_t *size)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    size_t capacity = (size_t)fus_min(status.st_size, (int64_t)limit);
    char *bytes = fus_alloc(arena, capacity + 1, 1);
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    *size = fread(bytes, 1, capacity, file);
    (void)fclose(file);
    return bytes;
}

bool fus_write_bytes(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    bool is_written = fwrite(bytes, 1, size, file) == size;
    return fclose(file) == 0 && is_written;
}

bool fus_write_text(const char *path, const char *text)
{
    return fus_write_bytes(path, text, strlen(text));
}

fus_status fus_make_directories(fus_arena *arena, const char *path, mode_t mode, fus_error *error)
{
    char *prefix = fus_format(arena, "%s/", path);
    for (char *slash = prefix; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (access(prefix, F_OK) != 0 && mkdir(prefix, mode) != 0 && errno != EEXIST)
            return fus_fail(error, FUS_SYSTEM, "cannot make the directory %s: %s", prefix,
                            strerror(errno));
        *slash = '/';
    }
    return FUS_OK;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    (void)remove(path);
    return 0;
}

void fus_remove_directory(const char *path)
{
    enum { OPEN_DIRECTORIES = 4 };
    nftw(path, remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
