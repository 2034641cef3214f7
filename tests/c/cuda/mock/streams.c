/* Streams, events and graphs. Work waits in its stream until someone needs it done. */
#include "parts.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_STREAMS = 64 };

typedef struct work {
    struct work *next;
    void (*perform)(void *job);
    size_t bytes;
    max_align_t job[];
} work;

/* A graph is a stream that keeps its work, and a node is a piece of that. */
struct CUstream_st {
    int device;
    work *first, *last;
    size_t added, done;
    CUstreamCaptureStatus capture;
};

struct CUevent_st {
    CUstream stream;
    size_t added;
};

static struct CUstream_st streams[MOST_STREAMS] = {{.device = 0}, {.device = 1}}; /* Defaults. */
static int stream_count = MOCK_DEVICES;
static _Thread_local CUstreamCaptureMode capture_mode;

/* Streams */

/* NULL if the stream is not the current context's. */
static CUstream resolve(CUstream stream)
{
    if (!stream)
        return mock_device() >= 0 ? &streams[mock_device()] : NULL;
    return stream->device == mock_device() ? stream : NULL;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    if (mock_device() < 0 || Flags != CU_STREAM_NON_BLOCKING || stream_count == MOST_STREAMS)
        return CUDA_ERROR_INVALID_VALUE;
    *phStream = &streams[stream_count++];
    (*phStream)->device = mock_device();
    return CUDA_SUCCESS;
}

CUresult mock_enqueue(CUstream stream, void (*perform)(void *job), const void *job, size_t bytes)
{
    if (!(stream = resolve(stream)))
        return CUDA_ERROR_INVALID_HANDLE;
    work *added = malloc(sizeof *added + bytes);
    *added = (work){.perform = perform, .bytes = bytes};
    memcpy(added->job, job, bytes);
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->last = added;
    stream->added++;
    return CUDA_SUCCESS;
}

static void reach(void *job)
{
    const struct CUevent_st *event = job;
    for (CUstream stream = event->stream; stream && stream->done < event->added; stream->done++) {
        work *next = stream->first;
        stream->first = next->next;
        next->perform(next->job);
        free(next);
    }
}

static CUresult wait_for(struct CUevent_st event)
{
    mock_open_memory(true);
    reach(&event);
    mock_open_memory(false);
    return CUDA_SUCCESS;
}

static CUresult drain(CUstream stream)
{
    return wait_for((struct CUevent_st){stream, stream->added});
}

/* Spoils any capture. */
static CUresult outside_capture(void)
{
    CUresult result = mock_device() >= 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
    for (int s = 0; s < stream_count; s++) {
        if (mock_is_capturing(&streams[s])) {
            streams[s].capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
            result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        }
    }
    return result;
}

CUresult mock_beside_capture(void)
{
    return capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED && mock_device() >= 0 ? CUDA_SUCCESS
                                                                                : outside_capture();
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    const CUresult result = !resolve(hStream)            ? CUDA_ERROR_INVALID_HANDLE
                            : mock_is_capturing(hStream) ? outside_capture()
                                                         : mock_beside_capture();
    mock_cuda.waits++;
    return result ? result : drain(resolve(hStream));
}

/* Streams that do not wait for each other end in the order that they were made. */
CUresult cuCtxSynchronize(void)
{
    const CUresult result = outside_capture();
    mock_cuda.waits++;
    for (int s = 0; s < stream_count && result == CUDA_SUCCESS; s++)
        if (streams[s].device == mock_device())
            drain(&streams[s]);
    return result;
}

/* Events */

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    static struct CUevent_st events[MOST_STREAMS];
    static int count;
    if (Flags != CU_EVENT_DISABLE_TIMING || count == MOST_STREAMS)
        return CUDA_ERROR_INVALID_VALUE;
    *phEvent = &events[count++];
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    if (!resolve(hStream) || mock_is_capturing(hStream) || mock_fails())
        return CUDA_ERROR_UNKNOWN;
    *hEvent = (struct CUevent_st){resolve(hStream), resolve(hStream)->added};
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    const CUresult result = mock_beside_capture();
    return result ? result : wait_for(*hEvent);
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    return Flags ? CUDA_ERROR_INVALID_VALUE : mock_enqueue(hStream, reach, hEvent, sizeof *hEvent);
}

/* Captures */

bool mock_is_capturing(CUstream stream)
{
    return stream && stream->capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    const CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    if (!resolve(hStream))
        return CUDA_ERROR_INVALID_HANDLE;
    *captureStatus = resolve(hStream)->capture;
    return mock_fails() ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    drain(hStream);
    hStream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return mode == CU_STREAM_CAPTURE_MODE_GLOBAL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static void *new_graph(struct CUstream_st content)
{
    mock_cuda.graphs++;
    return memcpy(malloc(sizeof content), &content, sizeof content);
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    const bool is_valid = hStream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    *phGraph = new_graph(*hStream);
    *hStream = (struct CUstream_st){hStream->device, .added = hStream->done, hStream->done};
    return is_valid ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

/* Graphs. The nodes of one that is built must form a line. */

CUresult cuGraphCreate(CUgraph *phGraph, unsigned flags)
{
    if (flags || mock_fails())
        return CUDA_ERROR_UNKNOWN;
    *phGraph = new_graph((struct CUstream_st){.device = mock_device()});
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                              const CUgraphNode *dependencies, size_t numDependencies,
                              const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    mock_launch job;
    const CUresult result = dependencies || numDependencies
                                ? CUDA_ERROR_INVALID_VALUE
                                : mock_describe_launch(nodeParams, false, &job);
    if (result)
        return result;
    mock_enqueue((CUstream)hGraph, mock_run_launch, &job, sizeof job);
    *phGraphNode = (CUgraphNode)((CUstream)hGraph)->last;
    ((CUstream)hGraph)->done++; /* Here it counts the nodes that follow no other. */
    return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies(CUgraph hGraph, const CUgraphNode *from, const CUgraphNode *to,
                                const CUgraphEdgeData *edgeData, size_t numDependencies)
{
    if (numDependencies != 1 || ((work *)*from)->next != (work *)*to ||
        (edgeData && mock_architecture(mock_device()) < 90))
        return CUDA_ERROR_INVALID_VALUE;
    ((CUstream)hGraph)->done--;
    return CUDA_SUCCESS;
}

/* What can be launched shares the graph's nodes. A test may launch a captured graph as it is. */
CUresult cuGraphInstantiate(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags)
{
    CUstream graph = (CUstream)hGraph;
    if (graph->done != 1)
        mock_abort("the nodes of a graph may run in any order");
    if (flags || mock_fails())
        return CUDA_ERROR_UNKNOWN;
    *phGraphExec = new_graph(*graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    mock_cuda.patches++;
    return hGraphExec ? mock_describe_launch(nodeParams, false, (void *)((work *)hNode)->job)
                      : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    CUresult result =
        mock_is_capturing(hStream) || mock_fails() ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
    mock_cuda.replays++;
    for (const work *node = ((CUstream)hGraphExec)->first; node && !result; node = node->next)
        result = mock_enqueue(hStream, node->perform, node->job, node->bytes);
    return result;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    mock_cuda.graphs--;
    free(hGraphExec);
    return mock_device() >= 0 ? mock_beside_capture() : CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    CUstream graph = (CUstream)hGraph;
    for (work *done; (done = graph->first); free(done))
        graph->first = done->next;
    mock_cuda.graphs--;
    free(graph);
    return CUDA_SUCCESS;
}
