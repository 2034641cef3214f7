#include "base/packages.h"

#include "base/lock.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static fus_lock lock;
static char *given_folders;

void fus_set_package_folders(const char *folders)
{
    fus_acquire(&lock);
    free(given_folders);
    given_folders = strdup(folders);
    fus_release(&lock);
}

/* `folder` is a plain name, where `middle` and `pattern` may have wildcards. */
static void *open_within(const char *folder, size_t length, const char *middle, const char *pattern)
{
    char whole[2 * PATH_MAX];
    size_t end = 0;
    for (size_t i = 0; i < length && i < PATH_MAX - 1; i++) {
        if (strchr("*?[\\", folder[i]))
            whole[end++] = '\\';
        whole[end++] = folder[i];
    }
    (void)snprintf(whole + end, sizeof whole - end, "%s/%s", middle, pattern);

    glob_t found = {0};
    void *handle = NULL;
    if (glob(whole, 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc && !handle; i++)
            handle = dlopen(found.gl_pathv[i], RTLD_NOW | RTLD_LOCAL);
    globfree(&found);
    return handle;
}

static void *open_beside_program(const char *pattern)
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return NULL;
    return open_within(program, (size_t)(strrchr(program, '/') - program),
                       "/../lib/python3*/site-packages", pattern);
}

void *fus_open_from_packages(const char *pattern)
{
    fus_acquire(&lock);
    void *handle = given_folders ? NULL : open_beside_program(pattern);
    for (const char *folder = given_folders; folder && *folder && !handle;) {
        const size_t length = strcspn(folder, ":");
        if (*folder == '/') /* Never the working directory, which may be anybody's. */
            handle = open_within(folder, length, "", pattern);
        folder += length + (folder[length] == ':');
    }
    fus_release(&lock);
    return handle;
}
