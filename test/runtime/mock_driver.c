/* A stand-in for libcuda.so.1, with three GPUs whose memory is the host's.
 *
 * Both cuda-python and exported C programs run against it. It keeps a stack of contexts for each thread
 * and refuses what the real driver refuses. Launches go to `mock_on_launch`, which a test may set.
 */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct launch {
  const char *kernel;
  void **params;
  uint64_t stream;
  int device, grid[3], block[3], cluster[3], shared_bytes, overlap;
};

struct tensor_map {
  uint64_t address, flags, strides[4];
  uint32_t shape[5], box[5], rank, type, swizzle, promotion;
  int16_t im2col[3][3]; /* The lower corner, the upper corner and the steps, which are 0 in a tiled map. */
};

enum { GPUS = 3, KERNELS = 256, DEFAULT_SHARED_BYTES = 48 * 1024, MOST_SHARED_BYTES = 227 * 1024 };

static const int sm_counts[GPUS] = {132, 114, 108};
static struct kernel { CUlibrary library; char name[256]; int shared_limit[GPUS]; } kernels[KERNELS];
static int kernel_count;
static long microseconds;
static struct graph { long ctas; int count; struct launch launches[4096]; } *capturing;
static __thread int contexts[16], depth;

int mock_version = 13000, mock_busy, mock_allocations, mock_encodings, mock_ptx_loads;
int mock_capability = 90, mock_pointer_device, mock_graphs, mock_replays, mock_user_captures, mock_queried_stream;
char mock_failing[64]; /* The function that has this name fails. */
void (*mock_on_launch)(const struct launch *);

#define MAY_FAIL if (!strcmp(mock_failing, __func__)) return CUDA_ERROR_ILLEGAL_ADDRESS
#define IN_CONTEXT MAY_FAIL; if (!depth) return CUDA_ERROR_INVALID_CONTEXT
#define REQUIRE(condition) if (!(condition)) return CUDA_ERROR_INVALID_VALUE
#define CURRENT (contexts[depth - 1])

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *found) {
  void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  char newer[128];
  snprintf(newer, sizeof newer, "%s_v2", name);
  if (!(*function = dlsym(self, newer))) *function = dlsym(self, name);
  snprintf(newer, sizeof newer, "%sWithFlags", name);
  if (!*function) *function = dlsym(self, newer);
  return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuInit(unsigned flags) { MAY_FAIL; return 0; }
CUresult cuDriverGetVersion(int *version) { *version = mock_version; return 0; }
CUresult cuGetErrorString(CUresult error, const char **text) { *text = "a mock failure"; return 0; }
CUresult cuGetErrorName(CUresult error, const char **text) { *text = "MOCK_FAILURE"; return 0; }
CUresult cuDeviceGetCount(int *count) { *count = GPUS; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = ordinal; return 0; }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { *bytes = 1 << 30; return 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { snprintf(name, size, "Mock %d", device); return 0; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  const int capabilities[GPUS] = {mock_capability, 90, 80};
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = capabilities[device] / 10; return 0;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = capabilities[device] % 10; return 0;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = sm_counts[device]; return 0;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = 50 << 20; return 0;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

/* A context's handle is its device's number plus one. */
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { *context = (CUcontext)(device + 1L); return 0; }
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return 0; }
CUresult cuCtxPushCurrent(CUcontext context) { contexts[depth++] = (long)context - 1; return 0; }
CUresult cuCtxSetCurrent(CUcontext context) { depth = 0; return cuCtxPushCurrent(context); }
CUresult cuCtxGetCurrent(CUcontext *context) { *context = (CUcontext)(depth ? CURRENT + 1L : 0); return 0; }
CUresult cuCtxPopCurrent(CUcontext *context) { IN_CONTEXT; if (context) cuCtxGetCurrent(context); depth--; return 0; }
CUresult cuCtxGetDevice(CUdevice *device) { IN_CONTEXT; *device = CURRENT; return 0; }
CUresult cuStreamQuery(CUstream stream) {
  IN_CONTEXT;
  if (stream) mock_queried_stream = (long)stream;
  return mock_busy ? CUDA_ERROR_NOT_READY : 0;
}
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL && mock_pointer_device >= 0);
  *(int *)value = mock_pointer_device;
  return 0;
}
CUresult cuStreamSynchronize(CUstream stream) { IN_CONTEXT; return 0; }

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  IN_CONTEXT;
  REQUIRE(size);
  if (size > 1 << 30) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = (CUdeviceptr)calloc(size, 1);
  mock_allocations++;
  return 0;
}
CUresult cuMemFree(CUdeviceptr address) { IN_CONTEXT; free((void *)address); mock_allocations--; return 0; }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) { IN_CONTEXT; memcpy((void *)to, from, size); return 0; }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) { IN_CONTEXT; memcpy(to, (void *)from, size); return 0; }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
  IN_CONTEXT;
  memset((void *)to, byte, size);
  return 0;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit, void **jit_values, unsigned jit_count,
                           CUlibraryOption *options, void **values, unsigned count) {
  MAY_FAIL;
  if (memcmp(image, "\177ELF", 4)) {
    if (!strstr(image, ".entry")) return CUDA_ERROR_INVALID_IMAGE;
    mock_ptx_loads++;
  }
  *library = malloc(1);
  return 0;
}
CUresult cuLibraryUnload(CUlibrary library) { return 0; }

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
  MAY_FAIL;
  int i = 0;
  while (i < kernel_count && (kernels[i].library != library || strcmp(kernels[i].name, name))) i++;
  REQUIRE(i < KERNELS);
  if (i == kernel_count) {
    kernels[kernel_count++].library = library;
    snprintf(kernels[i].name, sizeof kernels[i].name, "%s", name);
  }
  *kernel = (CUkernel)&kernels[i];
  return 0;
}
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) { IN_CONTEXT; *function = (CUfunction)kernel; return 0; }

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device) {
  MAY_FAIL;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return 0;
  REQUIRE(value <= MOST_SHARED_BYTES);
  ((struct kernel *)kernel)->shared_limit[device] = value;
  return 0;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count, CUfunction function, int threads, size_t shared_bytes) {
  IN_CONTEXT;
  *count = shared_bytes > MOST_SHARED_BYTES / 2 ? 1 : 2;
  return 0;
}
CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction function, const CUlaunchConfig *config) {
  IN_CONTEXT;
  REQUIRE(config->numAttrs == 1);
  *count = (sm_counts[CURRENT] - 4) / config->attrs[0].value.clusterDim.x; /* Clusters leave some SMs unused. */
  return 0;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *out, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *shape, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  IN_CONTEXT;
  REQUIRE((uint64_t)address % 16 == 0 && strides && !interleave && !fill);
  struct tensor_map map = {(uint64_t)address, ~0ul, .rank = rank, .type = type, .swizzle = swizzle, .promotion = promotion};
  for (unsigned axis = 0; axis < rank; axis++) {
    REQUIRE(shape[axis] && steps[axis] == 1 && (!axis || strides[axis - 1] % 16 == 0));
    map.shape[axis] = shape[axis], map.box[axis] = box[axis];
    if (axis) map.strides[axis - 1] = strides[axis - 1];
  }
  memset((char *)out, 0, sizeof *out);
  memcpy((char *)out, &map, sizeof map);
  mock_encodings++;
  return 0;
}
CUresult cuTensorMapEncodeIm2col(CUtensorMap *out, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                 const cuuint64_t *shape, const cuuint64_t *strides, const int *lower, const int *upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  REQUIRE(rank >= 3 && steps[0] == 1 && steps[rank - 1] == 1);
  const cuuint32_t box[5] = {channels, pixels, 1, 1, 1}, ones[5] = {1, 1, 1, 1, 1};
  struct tensor_map *map = (struct tensor_map *)out;
  CUresult status = cuTensorMapEncodeTiled(out, type, rank, address, shape, strides, box, ones, interleave, swizzle, promotion, fill);
  for (unsigned axis = 0; axis < rank - 2; axis++)
    map->im2col[0][axis] = lower[axis], map->im2col[1][axis] = upper[axis], map->im2col[2][axis] = steps[axis + 1];
  return status;
}
CUresult cuTensorMapReplaceAddress(CUtensorMap *map, void *address) {
  IN_CONTEXT;
  REQUIRE((uint64_t)map % 64 == 0 && (uint64_t)address % 16 == 0);
  memcpy(map, &address, sizeof address);
  ((struct tensor_map *)map)->flags = ~0ul;
  return 0;
}

/* A graph keeps copies of the parameters. Only `step`, which takes three pointers, is run again from one. */
static void record(struct launch launch) {
  capturing->ctas += launch.grid[0];
  if (strcmp(launch.kernel, "step")) return;
  void **params = malloc(3 * sizeof *params);
  for (int i = 0; i < 3; i++) params[i] = memcpy(malloc(sizeof(void *)), launch.params[i], sizeof(void *));
  launch.params = params;
  capturing->launches[capturing->count++] = launch;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **params, void **extra) {
  IN_CONTEXT;
  const struct kernel *kernel = (struct kernel *)function;
  struct launch launch = {kernel->name, params, (uint64_t)config->hStream, CURRENT,
                          {config->gridDimX, config->gridDimY, config->gridDimZ},
                          {config->blockDimX, config->blockDimY, config->blockDimZ}, {1, 1, 1}, config->sharedMemBytes};
  for (unsigned i = 0; i < config->numAttrs; i++) {
    const CUlaunchAttribute *attribute = &config->attrs[i];
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      memcpy(launch.cluster, &attribute->value.clusterDim, sizeof launch.cluster);
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      launch.overlap = attribute->value.programmaticStreamSerializationAllowed;
  }
  REQUIRE(launch.shared_bytes <= DEFAULT_SHARED_BYTES || launch.shared_bytes <= kernel->shared_limit[CURRENT]);
  for (int axis = 0; axis < 3; axis++) REQUIRE(launch.grid[axis] > 0 && launch.grid[axis] % launch.cluster[axis] == 0);
  if (capturing) record(launch);
  else if (mock_on_launch) mock_on_launch(&launch);
  return 0;
}

/* Time passes only in graphs, where a launch takes a microsecond for each CTA along x. */
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { IN_CONTEXT; *stream = (CUstream)77; return 0; }
CUresult cuStreamDestroy(CUstream stream) { return 0; }
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) { capturing = calloc(1, sizeof *capturing); return 0; }
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) { *graph = (CUgraph)capturing, capturing = NULL; return 0; }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  static __thread CUstreamCaptureMode own;
  CUstreamCaptureMode before = own;
  own = *mode, *mode = before;
  return 0;
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) { IN_CONTEXT; *status = capturing || mock_user_captures; return 0; }
CUresult cuGraphInstantiate(CUgraphExec *ready, CUgraph graph, unsigned long long flags) { *ready = (CUgraphExec)graph, mock_graphs++; return 0; }
CUresult cuGraphDestroy(CUgraph graph) { return 0; }
CUresult cuGraphExecDestroy(CUgraphExec ready) { free(ready), mock_graphs--; return 0; }
CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
  IN_CONTEXT;
  REQUIRE(!capturing && !mock_user_captures);
  struct graph *graph = (struct graph *)ready;
  microseconds += graph->ctas, mock_replays++;
  for (int i = 0; i < graph->count; i++) graph->launches[i].stream = (uint64_t)stream, mock_on_launch(&graph->launches[i]);
  return 0;
}
CUresult cuEventCreate(CUevent *event, unsigned flags) { IN_CONTEXT; *event = malloc(sizeof(long)); return 0; }
CUresult cuEventDestroy(CUevent event) { free(event); return 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) { *(long *)event = microseconds; return 0; }
CUresult cuEventQuery(CUevent event) { return cuStreamQuery(0); }
CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) { *ms = (*(long *)end - *(long *)start) / 1e3; return 0; }
