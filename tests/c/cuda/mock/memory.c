/* Device memory is the host's, with a size that is exact so that the sanitizer sees any overrun. */
#include "parts.h"

#include <stdlib.h>
#include <string.h>

#ifdef FUS_SANITIZED
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
#endif

enum { ON_HOST = -1, ALIGNMENT = 256, GARBAGE = 0xcd };

typedef struct allocation {
    struct allocation *next;
    char *start;
    size_t bytes;
    int device;
} allocation;

struct CUmemPoolHandle_st {
    int device;
};

static allocation *allocations, *graphs_allocations;
static struct CUmemPoolHandle_st pools[] = {{0}, {1}};

static allocation **link_to(CUdeviceptr address)
{
    allocation **link = &allocations;
    while (*link && address - (uintptr_t)(*link)->start >= (*link)->bytes)
        link = &(*link)->next;
    return link;
}

static bool is_on_device(CUdeviceptr address)
{
    return *link_to(address) && (*link_to(address))->device != ON_HOST;
}

void mock_open_memory(bool is_open)
{
    for (const allocation *a = allocations; a; a = a->next) {
        ASAN_UNPOISON_MEMORY_REGION(a->start, a->bytes);
        if (!is_open && a->device != ON_HOST)
            ASAN_POISON_MEMORY_REGION(a->start, a->bytes);
    }
}

static CUresult allocate(CUdeviceptr *address, size_t bytes, int device, allocation **list)
{
    void *start = NULL;
    if (bytes == 0 || mock_fails())
        return bytes ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_INVALID_VALUE;
    if ((mock_cuda.most_bytes && mock_cuda.bytes + bytes > mock_cuda.most_bytes) ||
        posix_memalign(&start, ALIGNMENT, bytes) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    allocation *made = malloc(sizeof *made);
    *made = (allocation){*list, memset(start, GARBAGE, bytes), bytes, device};
    *list = made;
    *address = (uintptr_t)start;
    if (list == &graphs_allocations || device == ON_HOST)
        return CUDA_SUCCESS;
    ASAN_POISON_MEMORY_REGION(start, bytes);
    mock_cuda.bytes += bytes;
    mock_cuda.allocations++;
    return CUDA_SUCCESS;
}

static void release(void *job)
{
    const CUdeviceptr address = *(CUdeviceptr *)job;
    allocation **link = link_to(address), *gone = *link;
    if (!gone || gone->start != mock_pointer(address))
        mock_abort("memory is freed that is not allocated");
    *link = gone->next;
    mock_cuda.bytes -= gone->bytes;
    mock_cuda.allocations--;
    free(gone->start);
    free(gone);
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    CUresult result = mock_beside_capture();
    return result ? result : allocate(dptr, bytesize, mock_device(), &allocations);
}

/* It does not wait for the work that may still read the memory. */
CUresult cuMemFree(CUdeviceptr dptr)
{
    CUresult result = mock_beside_capture();
    if (result == CUDA_SUCCESS)
        release(&dptr);
    return result;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
    CUdeviceptr address = 0;
    CUresult result = mock_beside_capture();
    if (result == CUDA_SUCCESS)
        result = Flags & CU_MEMHOSTALLOC_DEVICEMAP
                     ? allocate(&address, bytesize, ON_HOST, &allocations)
                     : CUDA_ERROR_INVALID_VALUE;
    *pp = mock_pointer(address);
    return result;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *poolProps)
{
    const CUmemPoolProps expected = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                     .location = {CU_MEM_LOCATION_TYPE_DEVICE, mock_device()}};
    if (memcmp((const char *)poolProps, (const char *)&expected, sizeof expected) != 0)
        return CUDA_ERROR_INVALID_VALUE;
    *pool = &pools[mock_device()];
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    return pool && attr == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && value ? CUDA_SUCCESS
                                                                      : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t minBytesToKeep)
{
    (void)minBytesToKeep;
    return pool ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* What a graph allocates, it uses again at every launch, so that is never freed. */
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                 CUstream hStream)
{
    CUstreamCaptureStatus capture;
    CUresult result = cuStreamIsCapturing(hStream, &capture);
    if (result == CUDA_SUCCESS && !mock_is_capturing(hStream))
        result = mock_beside_capture();
    return result ? result
                  : allocate(dptr, bytesize, pool->device,
                             mock_is_capturing(hStream) ? &graphs_allocations : &allocations);
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    if (mock_is_capturing(hStream))
        return CUDA_SUCCESS;
    const CUresult result = mock_beside_capture();
    return result ? result : mock_enqueue(hStream, release, &dptr, sizeof dptr);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is the header's. */
CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr)
{
    const allocation *found = *link_to(ptr);
    for (unsigned i = 0; i < numAttributes; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)data[i] = !found                     ? 0
                                   : found->device == ON_HOST ? CU_MEMORYTYPE_HOST
                                                              : CU_MEMORYTYPE_DEVICE;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)data[i] = found ? found->device : CU_DEVICE_INVALID;
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

typedef struct {
    void *to;
    const void *from; /* NULL if the bytes follow. */
    size_t bytes;
    char staged[];
} copy;

static void run_copy(void *job)
{
    const copy *c = job;
    memcpy(c->to, c->from ? c->from : c->staged, c->bytes);
}

/* Pageable memory is read before the call returns, and written before it returns too. */
CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    if (mock_fails())
        return CUDA_ERROR_UNKNOWN;
    const bool may_wait = !mock_is_capturing(hStream);
    const size_t staged = may_wait && !is_on_device(src) ? ByteCount : 0;
    copy *job = malloc(sizeof *job + staged);
    *job = (copy){mock_pointer(dst), staged ? NULL : mock_pointer(src), ByteCount};
    memcpy(job->staged, mock_pointer(src), staged);
    CUresult result = mock_enqueue(hStream, run_copy, job, sizeof *job + staged);
    free(job);
    return result || !may_wait || is_on_device(dst) ? result : cuStreamSynchronize(hStream);
}

typedef struct {
    void *to;
    int value;
    size_t bytes;
} fill;

static void run_fill(void *job)
{
    const fill *f = job;
    memset(f->to, f->value, f->bytes);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    return mock_enqueue(hStream, run_fill, &(fill){mock_pointer(dstDevice), uc, N}, sizeof(fill));
}
