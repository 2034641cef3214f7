#include "npz.h"

#include "base/quota.h"
#include "tools/npy.h"

#include <stdbool.h>
#include <string.h>
#include <zip.h>

struct npz_archive {
    zip_t *zip;
    fus_arena *arena;
    fus_arena inflated; /* One member at a time. */
    fus_status (*use)(void *job, const npz_arrays *arrays, fus_error *error);
    void *job;
};

static fus_status describe(zip_error_t *problem, fus_error *error)
{
    const int code = zip_error_code_zip(problem);
    const bool is_valid = code == ZIP_ER_COMPNOTSUPP || code == ZIP_ER_NOPASSWD;
    return fus_fail(error, is_valid ? FUS_UNSUPPORTED : FUS_INVALID, "the archive is %s: %s",
                    is_valid ? "not one that NumPy writes" : "damaged or cut short",
                    zip_error_strerror(problem));
}

static fus_status list_and_use(void *job, fus_error *error)
{
    npz_archive *archive = job;
    const size_t count = (size_t)zip_get_num_entries(archive->zip, 0);
    const char **names = FUS_NEW(archive->arena, const char *, count);
    for (size_t i = 0; i < count; i++) {
        const char *member = zip_get_name(archive->zip, i, 0);
        if (!member)
            return describe(zip_get_error(archive->zip), error);
        char *name = fus_format(archive->arena, "%s", member), *suffix = strrchr(name, '.');
        if (suffix && strcmp(suffix, ".npy") == 0)
            *suffix = '\0';
        names[i] = name;
    }
    if (count == 0)
        return fus_fail(error, FUS_INVALID, "the archive holds no arrays");
    return archive->use(archive->job, &(npz_arrays){names, count, archive}, error);
}

fus_status with_npz(fus_arena *arena, const char *path,
                    fus_status (*use)(void *job, const npz_arrays *arrays, fus_error *error),
                    void *job, fus_error *error)
{
    int code = 0;
    npz_archive archive = {zip_open(path, ZIP_RDONLY, &code), arena, .use = use, .job = job};
    if (!archive.zip) {
        zip_error_t problem;
        zip_error_init_with_code(&problem, code);
        const fus_status status = describe(&problem, error);
        zip_error_fini(&problem);
        return status;
    }
    const fus_status status = fus_guarded(list_and_use, &archive, error);
    zip_discard(archive.zip);
    fus_arena_release(&archive.inflated);
    return status;
}

/* `bytes` has room for one more than the listed size: the checksum is tested at the data's end. */
static fus_status inflate_member(zip_t *zip, size_t index, char *bytes, size_t size,
                                 fus_error *error)
{
    zip_file_t *file = zip_fopen_index(zip, index, 0);
    if (!file)
        return describe(zip_get_error(zip), error);
    size_t done = 0;
    zip_int64_t count;
    while ((count = zip_fread(file, bytes + done, size + 1 - done)) > 0)
        done += (size_t)count;
    fus_status status = count < 0 ? describe(zip_file_get_error(file), error) : FUS_OK;
    zip_fclose(file);
    if (status == FUS_OK && done != size)
        status =
            fus_fail(error, FUS_INVALID, "it does not have the %zu bytes that are listed", size);
    return status;
}

fus_status read_npz_array(const npz_arrays *arrays, size_t index, fus_dtype wanted,
                          fus_tensor *tensor, fus_error *error)
{
    npz_archive *archive = arrays->archive;
    zip_stat_t listed;
    if (zip_stat_index(archive->zip, index, 0, &listed) != 0)
        return describe(zip_get_error(archive->zip), error);
    const double with_its_copy = 2 * (double)listed.size;
    FUS_TRY(fus_check_fit("unpacking it", (double)archive->arena->bytes + with_its_copy, error));

    fus_arena_release(&archive->inflated);
    char *bytes = fus_alloc(&archive->inflated, listed.size + 1, 1);
    FUS_TRY(inflate_member(archive->zip, index, bytes, listed.size, error));
    return fus_parse_npy(archive->arena, bytes, listed.size, wanted, tensor, error);
}
