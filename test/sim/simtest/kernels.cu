// Ordinary CUDA, with divergence, calls, local arrays and every level of synchronisation.

__constant__ int weights[4] = {1, 2, 3, 5};
__device__ unsigned finished;

extern "C" __global__ void transpose(const float* in, float* out, int rows, int columns) {
  __shared__ float tile[32][TILE_PITCH];
  int x = blockIdx.x * 32, y = blockIdx.y * 32;
  for (int j = threadIdx.y; j < 32; j += blockDim.y)
    if (x + threadIdx.x < columns && y + j < rows) tile[j][threadIdx.x] = in[(y + j) * columns + x + threadIdx.x];
  __syncthreads();
  for (int j = threadIdx.y; j < 32; j += blockDim.y)
    if (y + threadIdx.x < rows && x + j < columns) out[(x + j) * rows + y + threadIdx.x] = tile[threadIdx.x][j];
}

__device__ __noinline__ int collatz(unsigned long long n, int* residues) {
  int steps = 0;
  for (; n != 1; ++steps) {
    residues[n % 4] += weights[n % 4];
    n = n % 2 ? 3 * n + 1 : n / 2;
  }
  return steps;
}

extern "C" __global__ void diverge(int* out, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  int residues[4] = {};
  int steps = collatz(i + 1, residues);
  out[i] = 1000 * steps + residues[i % 4];
}

// The last CTA to finish adds up the sums of all.
extern "C" __global__ void total(const double* in, int count, double* partial, double* out) {
  __shared__ double sums[32];
  __shared__ bool last;
  double sum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) sum += in[i];
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < blockDim.x / 32; ++warp) sum += sums[warp];
    partial[blockIdx.x] = sum;
    __threadfence();
    last = atomicInc(&finished, gridDim.x) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (last && threadIdx.x < gridDim.x) atomicAdd(out, partial[threadIdx.x]);
}

extern "C" __global__ void functions(const float* in, float* out) {
  float x = in[threadIdx.x];
  out[threadIdx.x] = erff(x) + logf(1 + x * x) + sinf(1e6f * x) + powf(2.5f, x) / sqrtf(3 + x);
}
