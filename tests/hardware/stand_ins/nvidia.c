/* Stand-ins for NVIDIA's libraries, over which the runtime's real CUDA provider runs with no GPU.
 *
 * They copy and multiply matrices, and can launch no kernel. They are strict where a GPU is:
 * the host crashes on a device's address, freed memory is poisoned, the work of a stream is not done
 * until something waits for it, and a captured graph replays its work at the same addresses. */

#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { OK, INVALID_DEVICE = 101, NO_CONTEXT = 201, NOT_WHILE_CAPTURING = 900 };
enum { DEVICES = 2, MOST_STREAMS = 4096, ALIGNMENT = 256, POISON = 0xff };
static const size_t CAPACITY = (size_t)1 << 34;

/* Tests read and set these. */
long allocations, graph_launches, context_error, capture_error;
void *last_stream;
void (*on_work)(void); /* It is called for each task that is given to any stream but the default. */

/* The work of a stream or a graph is a list of copies and matrix products. */
typedef struct {
  char *target;
  const char *source;
  size_t size;
  const float *a, *b;
  int transpose_a, transpose_b, m, n, k, lda, ldb, ldc;
  float alpha, beta;
} Task;

typedef struct {
  Task *tasks;
  size_t count;
} Work;

typedef struct {
  Work pending, *captured;
  int device;
} Stream;

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Stream streams[MOST_STREAMS]; /* The first is the default stream. */
static size_t stream_count = 1, used;
static char *device_memory, *contents;
static __thread int current_device;
static __thread intptr_t contexts[8]; /* A stack, in which a context is its device's number plus 1. */
static __thread int context_depth;

static void unlock(int *unused) { pthread_mutex_unlock(&mutex); }
#define LOCKED __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&mutex)

/* Every function that is not written out here is one of these two. */
int succeed(void) { return OK; }
int unsupported(void) {
  fputs("The stand-ins for NVIDIA's libraries cannot do this.\n", stderr);
  abort();
}

/* Memory */

__attribute__((constructor)) static void reserve_memory(void) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  device_memory = mmap(NULL, CAPACITY, PROT_NONE, flags, -1, 0);
  contents = mmap(NULL, CAPACITY, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static bool is_on_device(const void *address) {
  return (uintptr_t)address - (uintptr_t)device_memory < CAPACITY;
}

static void *reach(const void *address) {
  return is_on_device(address) ? contents + ((char *)address - device_memory) : (void *)address;
}

/* Work */

static float entry(const float *matrix, int transpose, int stride, int row, int column) {
  return transpose ? matrix[row * stride + column] : matrix[column * stride + row];
}

static void multiply(const Task *t) {
  const float *a = reach(t->a), *b = reach(t->b);
  for (int row = 0; row < t->m; row++) {
    for (int column = 0; column < t->n; column++) {
      float sum = 0, *result = (float *)reach(t->target) + column * t->ldc + row;
      for (int i = 0; i < t->k; i++)
        sum += entry(a, t->transpose_a, t->lda, row, i) * entry(b, t->transpose_b, t->ldb, i, column);
      *result = t->alpha * sum + (t->beta ? t->beta * *result : 0);
    }
  }
}

static void add(Work *work, Task task) {
  work->tasks = realloc(work->tasks, (work->count + 1) * sizeof(Task));
  work->tasks[work->count++] = task;
}

static Stream *or_default(Stream *stream) { return stream ? stream : streams; }

static int submit(Stream *stream, Task task) {
  LOCKED;
  if (stream) last_stream = stream;
  stream = or_default(stream);
  add(stream->captured ? stream->captured : &stream->pending, task);
  if (stream != streams && on_work) on_work();
  return OK;
}

int cudaStreamSynchronize(Stream *stream) {
  LOCKED;
  stream = or_default(stream);
  if (stream->captured) return NOT_WHILE_CAPTURING;
  for (size_t i = 0; i < stream->pending.count; i++) {
    const Task *task = stream->pending.tasks + i;
    if (task->a) multiply(task);
    else memmove(reach(task->target), reach(task->source), task->size);
  }
  stream->pending.count = 0;
  return OK;
}

static int synchronize_device(int device) {
  LOCKED;
  for (size_t i = 0; i < stream_count; i++)
    if (i == 0 || streams[i].device == device) cudaStreamSynchronize(streams + i);
  return OK;
}

/* The runtime library */

typedef struct {
  char name[256], identifiers[32];
  size_t memory, shared_memory;
  int registers, warp_size;
  size_t pitch;
  int threads, block[3], grid[3];
  size_t constant_memory;
  int major, minor;
  size_t alignments[2];
  int processors;
} Properties;

int cudaGetDeviceProperties(Properties *properties, int device) {
  *properties = (Properties){
      .name = "Stand-in", .memory = CAPACITY, .warp_size = 32, .threads = 1024, .major = 8, .processors = 1};
  return OK;
}

int cudaGetDeviceCount(int *count) {
  *count = DEVICES;
  return OK;
}

int cudaGetDevice(int *device) {
  *device = current_device;
  return OK;
}

int cudaSetDevice(int device) {
  if (device < 0 || device >= DEVICES) return INVALID_DEVICE;
  current_device = device;
  contexts[context_depth] = device + 1;
  return OK;
}

int cudaRuntimeGetVersion(int *version) {
  *version = 13000;
  return OK;
}

int cudaDriverGetVersion(int *version) { return cudaRuntimeGetVersion(version); }
int cudaDeviceSynchronize(void) { return synchronize_device(current_device); }
const char *cudaGetErrorName(int error) { return "STAND_IN_ERROR"; }
const char *cudaGetErrorString(int error) { return "a stand-in refused"; }

int cudaMemGetInfo(size_t *available, size_t *total) {
  *available = *total = CAPACITY;
  return OK;
}

/* No address is used twice. Each block's size is kept just before it. */
int cudaMalloc(void **block, size_t size) {
  LOCKED;
  char *start = device_memory + used + ALIGNMENT;
  used += (size / ALIGNMENT + 2) * ALIGNMENT;
  ((size_t *)reach(start))[-1] = size;
  allocations++;
  if (block) *block = start;
  return OK;
}

int cudaFree(void *block) {
  LOCKED;
  cudaDeviceSynchronize();
  if (is_on_device(block)) memset(reach(block), POISON, ((size_t *)reach(block))[-1]);
  return OK;
}

int cudaMallocHost(void **block, size_t size) { return posix_memalign(block, ALIGNMENT, size); }

int cudaFreeHost(void *block) {
  free(block);
  return OK;
}

/* A copy to or from the host waits for its stream, as one does with memory that is not pinned. */
int cudaMemcpyAsync(void *target, const void *source, size_t size, int kind, Stream *stream) {
  LOCKED;
  submit(stream, (Task){.target = target, .source = source, .size = size});
  return is_on_device(target) && is_on_device(source) ? OK : cudaStreamSynchronize(stream);
}

int cudaMemcpy(void *target, const void *source, size_t size, int kind) {
  return cudaMemcpyAsync(target, source, size, kind, NULL);
}

int cudaStreamCreate(Stream **stream) {
  LOCKED;
  if (stream_count == MOST_STREAMS) return unsupported();
  *stream = streams + stream_count++;
  (*stream)->device = current_device;
  return OK;
}

int cudaStreamCreateWithFlags(Stream **stream, unsigned flags) { return cudaStreamCreate(stream); }

/* An event has always happened by the time that it is recorded. */
int cudaEventRecord(void *event, Stream *stream) {
  cudaStreamSynchronize(stream);
  return OK;
}

int cudaStreamBeginCapture(Stream *stream, int mode) {
  LOCKED;
  cudaStreamSynchronize(stream);
  stream->captured = calloc(1, sizeof(Work));
  return OK;
}

int cudaStreamIsCapturing(Stream *stream, int *is_capturing) {
  *is_capturing = or_default(stream)->captured != NULL;
  return OK;
}

int cudaStreamEndCapture(Stream *stream, Work **graph) {
  LOCKED;
  *graph = stream->captured;
  stream->captured = NULL;
  return capture_error;
}

int cudaGraphInstantiate(Work **executable, Work *graph) {
  *executable = graph;
  return OK;
}

int cudaGraphLaunch(Work *graph, Stream *stream) {
  LOCKED;
  graph_launches++;
  for (size_t i = 0; i < graph->count; i++) submit(stream, graph->tasks[i]);
  return OK;
}

/* cuBLAS, whose handle is a place for a stream */

int cublasCreate_v2(Stream ***handle) {
  *handle = calloc(1, sizeof(Stream *));
  return OK;
}

int cublasSetStream_v2(Stream **handle, Stream *stream) {
  *handle = stream;
  return OK;
}

int cublasSgemm_v2(Stream **handle, int transpose_a, int transpose_b, int m, int n, int k,
                   const float *alpha, const float *a, int lda, const float *b, int ldb,
                   const float *beta, char *c, int ldc) {
  return submit(*handle, (Task){c, NULL, 0, a, b, transpose_a, transpose_b, m, n, k, lda, ldb, ldc, *alpha, *beta});
}

/* The driver */

int cuDeviceGetCount(int *count) { return cudaGetDeviceCount(count); }

int cuDeviceGet(int *device, int number) {
  *device = number;
  return number < DEVICES ? OK : INVALID_DEVICE;
}

int cuDeviceGetName(char *name, int size, int device) {
  snprintf(name, size, "Stand-in %d", device);
  return OK;
}

int cuGetErrorString(int error, const char **text) {
  *text = cudaGetErrorString(error);
  return OK;
}

int cuDevicePrimaryCtxRetain(intptr_t *context, int device) {
  *context = device + 1;
  return OK;
}

int cuCtxGetCurrent(intptr_t *context) {
  *context = contexts[context_depth];
  return OK;
}

int cuCtxPushCurrent_v2(intptr_t context) {
  contexts[++context_depth] = context;
  return OK;
}

int cuCtxPopCurrent_v2(intptr_t *context) {
  if (context) *context = contexts[context_depth];
  context_depth--;
  return OK;
}

int cuCtxSynchronize(void) {
  if (context_error) return context_error;
  return contexts[context_depth] ? synchronize_device(contexts[context_depth] - 1) : NO_CONTEXT;
}
