#include "openmp.h"

#include "base/pool.h"

#include <dlfcn.h>

static fus_openmp runtime;
static bool is_found; /* The GIL guards it. */

static bool find(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address;
}

/* The runtimes of LLVM and Intel have GNU's entry points too. */
PyObject *find_openmp(PyObject *Py_UNUSED(module), PyObject *path)
{
    const char *name = PyBytes_AsString(path);
    if (!name)
        return NULL;
    void *library = is_found ? NULL : dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (library)
        is_found = find(library, "omp_get_max_threads", (void *)&runtime.max_threads) &&
                   find(library, "omp_get_thread_num", (void *)&runtime.thread_number) &&
                   find(library, "GOMP_parallel_start", (void *)&runtime.start_region) &&
                   find(library, "GOMP_parallel_end", (void *)&runtime.end_region);
    return Py_NewRef(Py_None);
}

bool borrow_openmp(void)
{
    return is_found && fus_begin_loan(&runtime);
}
