#include "inputs.h"

#include "base/files.h"
#include "frontend/onnx/onnx.h"
#include "npz.h"
#include "runtime/names.h"
#include "tools/npy.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* One use of the flag. */
typedef struct {
    invocation *call;
    const char *path;
    const char *name; /* Of the input. NULL leaves that to the file. */
} request;

/* Both halves of NAME=FILE may hold '=', so the name is the shortest prefix that the model has.
 * If there is none, all of the word is a file's name. */
static fus_status split(const char *word, request *asked, fus_error *error)
{
    const char *first = strchr(word, '=');
    for (const char *sign = first; sign; sign = strchr(sign + 1, '=')) {
        const char *name = fus_format(&asked->call->arena, "%.*s", (int)(sign - word), word);
        size_t index;
        if (fus_find_input(asked->call->model, name, &index, sign == first ? error : NULL) ==
            FUS_OK) {
            asked->name = name;
            asked->path = sign + 1;
            return FUS_OK;
        }
    }
    asked->path = word;
    return first && access(word, F_OK) != 0 ? FUS_INVALID : FUS_OK;
}

/* Finds the tensor to fill for an input, and leaves the declared dtype in it. */
static fus_status claim(invocation *call, const char *name, fus_tensor **tensor, fus_error *error)
{
    size_t index;
    FUS_TRY(fus_find_input(call->model, name, &index, error));
    if (call->is_given[index])
        return fus_fail(error, FUS_INVALID, "input '%s' is given twice", name);
    call->is_given[index] = true;
    *tensor = &call->inputs[index];
    (*tensor)->dtype = fus_model_input(call->model, index)->dtype;
    return FUS_OK;
}

static fus_status read_start(const request *asked, size_t limit, fus_source *source,
                             fus_error *error)
{
    *source = (fus_source){.path = asked->path, .threads = 1};
    errno = 0;
    source->bytes = fus_read_up_to(&asked->call->arena, asked->path, limit, &source->size);
    return source->bytes
               ? FUS_OK
               : fus_fail(error, FUS_SYSTEM, "%s", errno ? strerror(errno) : "not a regular file");
}

static fus_status read_npy(const request *asked, fus_error *error)
{
    if (!asked->name)
        return fus_fail(error, FUS_INVALID,
                        "expected NAME=FILE, as only .npz and .pb files name their inputs");
    fus_source source;
    fus_tensor *tensor;
    FUS_TRY(claim(asked->call, asked->name, &tensor, error));
    FUS_TRY(read_start(asked, INT64_MAX, &source, error));
    return fus_parse_npy(&asked->call->arena, source.bytes, source.size, tensor->dtype, tensor,
                         error);
}

static fus_status read_pb(const request *asked, fus_error *error)
{
    fus_source source;
    fus_tensor found, *tensor;
    const char *name;
    FUS_TRY(read_start(asked, INT64_MAX, &source, error));
    FUS_TRY(fus_read_onnx_tensor(&source, &asked->call->onnx_tensors, &name, &found, error));
    if (!asked->name && !*name)
        return fus_fail(error, FUS_INVALID, "expected NAME=FILE, as the tensor has no name");
    FUS_TRY(claim(asked->call, asked->name ? asked->name : name, &tensor, error));
    *tensor = found;
    return FUS_OK;
}

/* An input that the flag names takes the array of its name, or else the only one. */
static fus_status read_arrays(void *job, const npz_arrays *arrays, fus_error *error)
{
    const request *asked = job;
    bool has_read = false;
    for (size_t i = 0; i < arrays->count; i++) {
        const char *name = arrays->names[i];
        if (asked->name && arrays->count > 1 && strcmp(name, asked->name) != 0)
            continue;
        fus_tensor *tensor;
        FUS_TRY(claim(asked->call, asked->name ? asked->name : name, &tensor, error));
        const fus_status status = read_npz_array(arrays, i, tensor->dtype, tensor, error);
        if (status != FUS_OK) {
            fus_locate(error, "array '%s'", name);
            return status;
        }
        has_read = true;
    }
    if (has_read)
        return FUS_OK;
    fus_writer names = {.arena = &asked->call->arena};
    for (size_t i = 0; i < arrays->count; i++)
        fus_write(&names, "%s'%s'", i ? ", " : "", arrays->names[i]);
    return fus_fail(error, FUS_INVALID, "no array has that name; the archive holds %s",
                    fus_text(&names));
}

/* NumPy's formats tell themselves by their first bytes. Protobuf has only the file's name. */
static fus_status read_file(request *asked, fus_error *error)
{
    fus_source head;
    FUS_TRY(read_start(asked, strlen(FUS_NPY_MAGIC), &head, error));
    if (strncmp(head.bytes, "PK", 2) == 0)
        return with_npz(&asked->call->arena, asked->path, read_arrays, asked, error);
    const char *suffix = strrchr(asked->path, '.');
    if (suffix && strcmp(suffix, ".pb") == 0 && strcmp(head.bytes, FUS_NPY_MAGIC) != 0)
        return read_pb(asked, error);
    return read_npy(asked, error);
}

static fus_status read_input(invocation *call, const char *word, fus_error *error)
{
    request asked = {.call = call};
    FUS_TRY(split(word, &asked, error));
    fus_stamp file = {.path = asked.path};
    fus_status status = stat(file.path, &file.facts) == 0
                            ? read_file(&asked, error)
                            : fus_fail(error, FUS_SYSTEM, "%s", strerror(errno));
    if (status != FUS_OK) {
        fus_locate(error, "%s", file.path);
    } else {
        FUS_PUSH(&call->arena, call->read, file);
        status = fus_check_unchanged(&file, NULL, error);
    }
    if (status != FUS_OK && asked.name)
        fus_locate(error, "input '%s'", asked.name);
    return status;
}

fus_status read_inputs(invocation *call, fus_error *error)
{
    const word_list *words = &call->arguments.values[FLAG_INPUT];
    for (uint32_t i = 0; i < words->count; i++)
        FUS_TRY(read_input(call, words->items[i], error));
    const fus_stamps *external = &call->onnx_tensors.files;
    for (uint32_t i = 0; i < external->count; i++) {
        FUS_TRY(fus_check_unchanged(&external->items[i], NULL, error));
        FUS_PUSH(&call->arena, call->read, external->items[i]);
    }
    return FUS_OK;
}
