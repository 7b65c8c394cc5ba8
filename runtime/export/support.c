/* What every exported program needs: checks of its arrays, tensor maps and launches. This is C11. */

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORKSPACE_ALIGNMENT = 256, PORTABLE_CLUSTER = 8, MAX_GRID_YZ = 65535, MAX_TENSOR_MAP_RANK = 5 };
enum { BLACKWELL = 100, SMALL_TENSOR_BYTES = 128 * 1024, LARGE_TENSOR_BIT = 85 };

/* One spare element in each array, since C has none of length zero. */
struct value {
  const char *name;
  int rank, size, is_workspace;
  CUdeviceptr data;
  int64_t shape[MAX_RANK + 1], strides[MAX_RANK + 1];
  int64_t number; /* An integer scalar, for expressions. */
  void *scalar;   /* Any scalar, for launches. */
};
struct call { struct value values[VALUES + 1]; int64_t sms; int divided_by_zero; };

/* A workspace buffer is live from launch `first` until before launch `stop`. */
struct lifetime { int value, first, stop; };

struct kernel_info { const char *name; unsigned block[3], cluster[3], shared_bytes; int overlap; };
struct kernel { const struct kernel_info *info; CUkernel handle; int64_t resident; };
struct module { CUlibrary library; int64_t sms; struct kernel kernels[KERNELS + 1]; CUdeviceptr constants[VALUES + 1]; };

/* Errors */

#ifdef __GNUC__
#define HELPER static __attribute__((unused))
#else
#define HELPER static
#endif

HELPER mlsysc_status success(void) {
  mlsysc_status status = {CUDA_SUCCESS, ""};
  return status;
}

HELPER mlsysc_status failure(CUresult code, const char *format, ...) {
  mlsysc_status status = {code, ""};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(status.message, sizeof status.message, format, arguments);
  va_end(arguments);
  return status;
}

HELPER mlsysc_status from_driver(CUresult code, const char *function) {
  const char *meaning = NULL;
  if (code == CUDA_SUCCESS) return success();
  cuGetErrorString(code, &meaning);
  return failure(code, "%s failed: %s", function, meaning ? meaning : "unknown error");
}

#define REFUSE(...) failure(CUDA_ERROR_INVALID_VALUE, __VA_ARGS__)
#define TRY(step) do { mlsysc_status outcome = (step); if (outcome.code) return outcome; } while (0)
#define DRIVER(function, ...) TRY(from_driver(function(__VA_ARGS__), #function))

HELPER mlsysc_status refuse_layout(void) {
  return REFUSE("no kernel takes these strides or addresses; pass dense arrays aligned to %d bytes", ALIGNMENT);
}

/* Expressions. Division rounds down, and a remainder has the divisor's sign. */

#define OPERATOR(name, result) \
  HELPER int64_t expr_##name(struct call *c, int64_t a, int64_t b) { (void)c; return result; }
OPERATOR(add, a + b)
OPERATOR(sub, a - b)
OPERATOR(mul, a * b)
OPERATOR(min, a < b ? a : b)
OPERATOR(max, a < b ? b : a)
OPERATOR(eq, a == b)
OPERATOR(ne, a != b)
OPERATOR(lt, a < b)
OPERATOR(le, a <= b)
OPERATOR(floordiv, b ? a / b - (a % b && (a < 0) != (b < 0)) : (c->divided_by_zero = 1))
OPERATOR(ceildiv, -expr_floordiv(c, -a, b))
OPERATOR(mod, a - b * expr_floordiv(c, a, b))

HELPER mlsysc_status check_defined(const struct call *c) {
  return c->divided_by_zero ? REFUSE("these arguments lead to a division by zero") : success();
}

HELPER mlsysc_status narrow(int32_t *param, int64_t number) {
  *param = (int32_t)number;
  return *param == number ? success() : REFUSE("the arrays are too large: %lld needs more than 32 bits", (long long)number);
}

/* Arrays */

HELPER int64_t element_count(const struct value *v) {
  int64_t count = 1;
  for (int axis = 0; axis < v->rank; axis++) count *= v->shape[axis];
  return count;
}

/* The bytes from the first element to the end of the last. */
HELPER uint64_t span(const struct value *v) {
  int64_t last = 0;
  for (int axis = 0; axis < v->rank; axis++) last += (v->shape[axis] - 1) * v->strides[axis];
  return element_count(v) ? (uint64_t)(last + 1) * v->size : 0;
}

HELPER CUdeviceptr address_in(const struct value *v, int64_t offset) { return v->data + offset * v->size; }

/* Give the value this shape, and dense strides. */
HELPER mlsysc_status set_shape(struct value *v, const int64_t *shape) {
  int64_t stride = 1;
  for (int axis = v->rank - 1; axis >= 0; axis--) {
    if (shape[axis] < 0 || (shape[axis] > MAX_EXTENT && !v->is_workspace))
      return REFUSE("%s has an extent of %lld, outside 0 to %d", v->name, (long long)shape[axis], MAX_EXTENT);
    if (shape[axis] && stride > INT64_MAX / v->size / shape[axis]) return REFUSE("%s is too large", v->name);
    v->shape[axis] = shape[axis];
    v->strides[axis] = stride;
    stride *= shape[axis];
  }
  return success();
}

HELPER void copy_shape(int64_t *shape, const struct value *v) {
  for (int axis = 0; shape && axis < v->rank; axis++) shape[axis] = v->shape[axis];
}

HELPER mlsysc_status expect_extent(const struct value *v, int axis, int64_t extent) {
  if (v->shape[axis] == extent) return success();
  return REFUSE("axis %d of %s should have extent %lld, not %lld", axis, v->name, (long long)extent, (long long)v->shape[axis]);
}

HELPER mlsysc_status bind_argument(struct value *v, const mlsysc_array *array) {
  if (array->rank != v->rank) return REFUSE("%s should have rank %d, not %d", v->name, v->rank, array->rank);
  if (v->rank && !array->shape) return REFUSE("%s has no shape", v->name);
  TRY(set_shape(v, array->shape));
  if (!element_count(v)) return success();
  v->data = array->data;
  for (int axis = 0; array->strides && axis < v->rank; axis++) {
    if (v->shape[axis] == 1) continue; /* Guards expect the dense stride there. */
    if (array->strides[axis] < 0) return REFUSE("%s has a negative stride", v->name);
    v->strides[axis] = array->strides[axis];
  }
  return success();
}

HELPER mlsysc_status bind_result(struct value *v, const mlsysc_array *array, int is_cleared) {
  const struct value expected = *v;
  TRY(bind_argument(v, array));
  for (int axis = 0; axis < v->rank; axis++) {
    TRY(expect_extent(v, axis, expected.shape[axis]));
    if (is_cleared && v->strides[axis] != expected.strides[axis]) return REFUSE("%s must be dense", v->name);
  }
  return success();
}

/* Lay the buffers out from `base`, and give their total size. `lives` is in order of birth, and ends with a
 * `stop` of 0. Each buffer takes the lowest gap that holds it among those that are still live. */
HELPER size_t place_workspace(struct call *c, const struct lifetime *lives, CUdeviceptr base) {
  struct { size_t start, end; int stop; } live[VALUES + 1];
  size_t used = 0;
  for (int count = 0; lives->stop; lives++) {
    size_t offset = 0, size = (span(&c->values[lives->value]) + WORKSPACE_ALIGNMENT - 1) / WORKSPACE_ALIGNMENT * WORKSPACE_ALIGNMENT;
    int kept = 0, at = 0;
    for (int i = 0; i < count; i++)
      if (live[i].stop > lives->first) live[kept++] = live[i];
    for (count = kept; at < count && live[at].start - offset < size; at++) offset = live[at].end;
    for (int i = count++; i > at; i--) live[i] = live[i - 1];
    live[at].start = offset, live[at].end = offset + size, live[at].stop = lives->stop;
    c->values[lives->value].data = base + offset;
    if (offset + size > used) used = offset + size;
  }
  return used;
}

HELPER mlsysc_status bind_workspace(struct call *c, const struct lifetime *lives, CUdeviceptr base, size_t bytes) {
  size_t needed = place_workspace(c, lives, base);
  if (bytes < needed) return REFUSE("the workspace needs %zu bytes, not %zu", needed, bytes);
  return needed && base % ALIGNMENT ? REFUSE("the workspace must be aligned to %d bytes", ALIGNMENT) : success();
}

HELPER mlsysc_status check_memory(const struct value *v, int is_written) {
  if (!element_count(v)) return success();
  if (!v->data || v->data % v->size) return REFUSE("%s is NULL, or not aligned to its elements", v->name);
  /* Elements are distinct if each axis steps over all that the axes with shorter steps reach. */
  for (int axis = 0; is_written && axis < v->rank; axis++) {
    int64_t reach = 0;
    for (int other = 0; other < v->rank; other++)
      if (other != axis && v->strides[other] <= v->strides[axis]) reach += (v->shape[other] - 1) * v->strides[other];
    if (v->shape[axis] > 1 && v->strides[axis] <= reach)
      return REFUSE("%s is written, but its elements may share memory", v->name);
  }
  return success();
}

HELPER mlsysc_status check_apart(const struct value *a, const struct value *b, int may_coincide) {
  if (!span(a) || !span(b) || a->data >= b->data + span(b) || b->data >= a->data + span(a)) return success();
  int same = may_coincide && a->data == b->data && a->rank == b->rank && a->size == b->size;
  for (int axis = 0; same && axis < a->rank; axis++)
    same = a->shape[axis] == b->shape[axis] && a->strides[axis] == b->strides[axis];
  return same ? success() : REFUSE("%s overlaps %s, and one of them is written", a->name, b->name);
}

HELPER mlsysc_status upload(CUdeviceptr *address, const void *data, size_t bytes) {
  DRIVER(cuMemAlloc, address, bytes);
  DRIVER(cuMemcpyHtoD, *address, data, bytes);
  DRIVER(cuStreamSynchronize, NULL); /* The copy may return before its bytes have arrived. */
  return success();
}

HELPER void release(CUdeviceptr address) {
  if (address) cuMemFree(address);
}

HELPER mlsysc_status clear(const struct value *v, CUstream stream) {
  if (span(v)) DRIVER(cuMemsetD8Async, v->data, 0, span(v), stream);
  return success();
}

/* The driver lists axes innermost first, and strides in bytes without the innermost. `im2col` is NULL, or has the
   lower corner, the upper corner and the steps, each for the axes between the first and the last. */
HELPER mlsysc_status encode(CUtensorMap *map, CUdeviceptr address, int size, int rank, const int64_t *shape,
                            const int64_t *strides, const int64_t *box, const int64_t *im2col, CUtensorMapDataType type,
                            CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion) {
  cuuint64_t extents[MAX_TENSOR_MAP_RANK], byte_strides[MAX_TENSOR_MAP_RANK + 1] = {0};
  cuuint32_t box_extents[MAX_TENSOR_MAP_RANK], steps[MAX_TENSOR_MAP_RANK];
  int64_t reach = size;
  for (int axis = 0; axis < rank; axis++) {
    extents[rank - 1 - axis] = (cuuint64_t)shape[axis];
    byte_strides[rank - 1 - axis] = (cuuint64_t)strides[axis] * size;
    box_extents[rank - 1 - axis] = (cuuint32_t)box[axis];
    steps[axis] = 1;
    reach += (shape[axis] - 1) * strides[axis] * size;
  }
  if (im2col) {
    int axes = rank - 2, lower[MAX_TENSOR_MAP_RANK], upper[MAX_TENSOR_MAP_RANK];
    for (int axis = 0; axis < axes; axis++) {
      lower[axes - 1 - axis] = (int)im2col[axis];
      upper[axes - 1 - axis] = (int)im2col[axes + axis];
      steps[axes - axis] = (cuuint32_t)im2col[2 * axes + axis];
    }
    DRIVER(cuTensorMapEncodeIm2col, map, type, rank, (void *)(uintptr_t)address, extents, byte_strides + 1, lower, upper,
           box_extents[0], box_extents[1], steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
           CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    DRIVER(cuTensorMapEncodeTiled, map, type, rank, (void *)(uintptr_t)address, extents, byte_strides + 1, box_extents,
           steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  /* On Blackwell, drivers may mark a small tensor as large in its map, and copies then fault at random. */
  if ((int)TARGET >= (int)BLACKWELL && reach < SMALL_TENSOR_BYTES)
    ((unsigned char *)map)[LARGE_TENSOR_BIT / 8] &= (unsigned char)~(1 << LARGE_TENSOR_BIT % 8);
  return success();
}

/* Kernels */

HELPER int cluster_size(const struct kernel_info *info) { return info->cluster[0] * info->cluster[1] * info->cluster[2]; }

/* A launch of one cluster. `attributes` has room for two. */
HELPER CUlaunchConfig configure(const struct kernel_info *info, CUlaunchAttribute *attributes) {
  CUlaunchConfig config = {
      .gridDimX = info->cluster[0], .gridDimY = info->cluster[1], .gridDimZ = info->cluster[2],
      .blockDimX = info->block[0], .blockDimY = info->block[1], .blockDimZ = info->block[2],
      .sharedMemBytes = info->shared_bytes, .attrs = attributes};
  if (cluster_size(info) > 1)
    attributes[config.numAttrs++] = (CUlaunchAttribute){
        .id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
        .value.clusterDim = {info->cluster[0], info->cluster[1], info->cluster[2]}};
  return config;
}

HELPER mlsysc_status launch(const struct call *c, const struct kernel *k, const int64_t *grid, void **params, CUstream stream) {
  TRY(check_defined(c));
  if (grid[0] < 0 || grid[1] < 0 || grid[2] < 0 || grid[0] > INT32_MAX || grid[1] > MAX_GRID_YZ || grid[2] > MAX_GRID_YZ)
    return REFUSE("these sizes need a grid of %lld x %lld x %lld, which CUDA does not allow", (long long)grid[0],
                  (long long)grid[1], (long long)grid[2]);
  CUlaunchAttribute attributes[2];
  CUlaunchConfig config = configure(k->info, attributes);
  config.gridDimX = (unsigned)grid[0], config.gridDimY = (unsigned)grid[1], config.gridDimZ = (unsigned)grid[2];
  config.hStream = stream;
  if (k->info->overlap)
    attributes[config.numAttrs++] = (CUlaunchAttribute){
        .id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, .value.programmaticStreamSerializationAllowed = 1};
  DRIVER(cuLaunchKernelEx, &config, (CUfunction)k->handle, params, NULL);
  return success();
}

HELPER mlsysc_status load_kernel(struct module *module, int index, const struct kernel_info *table, CUdevice device) {
  struct kernel *k = &module->kernels[index];
  const struct kernel_info *info = k->info = &table[index];
  DRIVER(cuLibraryGetKernel, &k->handle, module->library, info->name);

  /* The limit belongs to the kernel, which several launches may share. */
  unsigned limit = 0;
  for (int i = 0; i <= index; i++)
    if (module->kernels[i].handle == k->handle && table[i].shared_bytes > limit) limit = table[i].shared_bytes;
  DRIVER(cuKernelSetAttribute, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)limit, k->handle, device);
  if (cluster_size(info) > PORTABLE_CLUSTER)
    DRIVER(cuKernelSetAttribute, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1, k->handle, device);

  CUfunction function;
  CUlaunchAttribute attributes[2];
  CUlaunchConfig config = configure(info, attributes);
  int count, threads = info->block[0] * info->block[1] * info->block[2];
  DRIVER(cuKernelGetFunction, &function, k->handle);
  if (cluster_size(info) > 1)
    DRIVER(cuOccupancyMaxActiveClusters, &count, function, &config);
  else
    DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, function, threads, info->shared_bytes);
  k->resident = count * (cluster_size(info) > 1 ? cluster_size(info) : module->sms);
  return count ? success() : failure(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "%s does not fit on this GPU", info->name);
}

HELPER mlsysc_status load_module(struct module *module, const void *image, const struct kernel_info *table) {
  CUdevice device;
  int version, major, minor, sms;
  DRIVER(cuDriverGetVersion, &version);
  if (version / 1000 < PTXAS_MAJOR)
    return failure(CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
                   "the kernels come from the ptxas of CUDA %d, but the driver serves CUDA up to %d.%d; "
                   "update the driver, or export with an older ptxas", PTXAS_MAJOR, version / 1000, version % 1000 / 10);
  DRIVER(cuCtxGetDevice, &device);
  DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  DRIVER(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  DRIVER(cuDeviceGetAttribute, &sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  if (major != TARGET / 10 || minor < TARGET % 10 || (TARGET_IS_EXACT && minor != TARGET % 10))
    return failure(CUDA_ERROR_NO_BINARY_FOR_GPU, "the kernels were compiled for %s, but this GPU is sm_%d%d; "
                   "export again with its --target", target_name, major, minor);
  module->sms = sms;
  DRIVER(cuLibraryLoadData, &module->library, image, NULL, NULL, 0, NULL, NULL, 0);
  for (int i = 0; i < KERNELS; i++) TRY(load_kernel(module, i, table, device));
  return success();
}
