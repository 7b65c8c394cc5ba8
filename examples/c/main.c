/* Multiply two matrices with an exported kernel, and check the result.
 *
 *   mlsysc export examples/c/matmul.mlir
 *   cc -I. -I/usr/local/cuda/include examples/c/main.c matmul.c -lcuda -o matmul && ./matmul
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "matmul.h"

enum { M = 300, N = 520, K = 200 };

static void check_driver(CUresult code) {
  const char *meaning = "unknown error";
  if (code == CUDA_SUCCESS) return;
  cuGetErrorString(code, &meaning);
  fprintf(stderr, "error: %s\n", meaning);
  exit(1);
}

static void check(mlsysc_status status) {
  if (status.code == CUDA_SUCCESS) return;
  fprintf(stderr, "error: %s\n", status.message);
  exit(1);
}

/* Small integers make every sum exact. A bf16 number is the upper half of a float. */
static CUdeviceptr upload_random(float *numbers, size_t count) {
  uint16_t *halves = malloc(count * sizeof *halves);
  for (size_t i = 0; i < count; i++) {
    uint32_t bits;
    numbers[i] = (float)(rand() % 9 - 4);
    memcpy(&bits, &numbers[i], sizeof bits);
    halves[i] = (uint16_t)(bits >> 16);
  }
  CUdeviceptr data;
  check_driver(cuMemAlloc(&data, count * sizeof *halves));
  check_driver(cuMemcpyHtoD(data, halves, count * sizeof *halves));
  free(halves);
  return data;
}

int main(void) {
  static float a[M * K], b[K * N], c[M * N];
  CUdevice device;
  CUcontext context;
  check_driver(cuInit(0));
  check_driver(cuDeviceGet(&device, 0));
  check_driver(cuDevicePrimaryCtxRetain(&context, device));
  check_driver(cuCtxSetCurrent(context));

  matmul_program *program;
  check(matmul_create(&program));

  int64_t a_shape[] = {M, K}, b_shape[] = {K, N}, c_shape[2];
  mlsysc_array a_array = {upload_random(a, M * K), 2, a_shape, NULL};
  mlsysc_array b_array = {upload_random(b, K * N), 2, b_shape, NULL};
  mlsysc_array c_array = {0, 2, c_shape, NULL};
  CUdeviceptr workspace = 0;
  size_t workspace_bytes;
  check(matmul_sizes(program, a_array, b_array, c_shape, &workspace_bytes));
  check_driver(cuMemAlloc(&c_array.data, sizeof c));
  if (workspace_bytes) check_driver(cuMemAlloc(&workspace, workspace_bytes));

  check(matmul_run(program, NULL, a_array, b_array, c_array, workspace, workspace_bytes));
  check_driver(cuMemcpyDtoH(c, c_array.data, sizeof c));
  check(matmul_destroy(program));

  int wrong = 0;
  for (int i = 0; i < M * N; i++) {
    float sum = 0;
    for (int k = 0; k < K; k++) sum += a[i / N * K + k] * b[k * N + i % N];
    wrong += c[i] != sum;
  }
  printf("%d of %d elements are wrong\n", wrong, M * N);
  return wrong != 0;
}
