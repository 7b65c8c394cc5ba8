"""For a model: C that copies its safetensors file to the GPU, and passes the weights to its functions."""

from typing import Any

from mlsysc.runtime.export.syntax import quote
from mlsysc.runtime.models import Model

_FNV_START, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


def _fingerprint(content: bytes) -> int:
    """FNV-1a. A file with the same header has each weight at the same place, whatever their values."""
    state = _FNV_START
    for byte in content:
        state = (state ^ byte) * _FNV_PRIME % 2**64
    return state


def _row(name: str, array: Any, offset: int) -> str:
    shape = ", ".join(map(str, array.shape or [0]))
    return f"    {{{quote(name)}, {offset}, {array.nbytes}, {array.ndim}, {{{shape}}}}},\n"


def weights_loader(model: Model, prefix: str) -> str:
    if not model.weights:
        return ""
    count, most_axes = len(model.weights), max(1, *(array.ndim for array in model.weights.values()))
    rows = "".join(map(_row, model.weights, model.weights.values(), model.offsets()))
    return f"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {{ mlsysc_array arrays[{count}]; }} {prefix}_weights;

/* The weights as the last arguments of {prefix}_sizes and {prefix}_run. */
#define {prefix}_WEIGHTS(weights) {", ".join(f"(weights).arrays[{at}]" for at in range(count))}

static inline void {prefix}_free_weights({prefix}_weights *weights) {{
  for (int at = 0; at < {count}; at++)
    if (weights->arrays[at].data) cuMemFree(weights->arrays[at].data);
  memset(weights, 0, sizeof *weights);
}}

/* Copy the weights from the model's safetensors file to the GPU of the current context. */
static inline mlsysc_status {prefix}_load_weights(const char *path, {prefix}_weights *weights) {{
  static const struct {{
    const char *name; long offset; size_t bytes; int rank; int64_t shape[{most_axes}];
  }} table[] = {{
{rows}  }};
  mlsysc_status status = {{CUDA_SUCCESS, ""}};
  uint64_t fingerprint = {_FNV_START}u;
  FILE *file = fopen(path, "rb");
  memset(weights, 0, sizeof *weights);
  for (long at = 0; file && at < {len(model.header)}; at++)
    fingerprint = (fingerprint ^ (unsigned char)fgetc(file)) * {_FNV_PRIME}u;
  if (fingerprint != {_fingerprint(model.header)}u) {{
    status.code = CUDA_ERROR_INVALID_VALUE;
    snprintf(status.message, sizeof status.message,
             "%s is missing, or does not hold this model's weights", path);
  }}
  for (int at = 0; at < {count} && status.code == CUDA_SUCCESS; at++) {{
    mlsysc_array *array = &weights->arrays[at];
    size_t bytes = table[at].bytes;
    void *copy = malloc(bytes + 1);
    array->rank = table[at].rank;
    array->shape = table[at].shape;
    if (!copy || fseek(file, table[at].offset, SEEK_SET) || fread(copy, 1, bytes, file) != bytes)
      status.code = CUDA_ERROR_INVALID_VALUE;
    else if (bytes && (status.code = cuMemAlloc(&array->data, bytes)) == CUDA_SUCCESS)
      status.code = cuMemcpyHtoD(array->data, copy, bytes);
    if (status.code != CUDA_SUCCESS)
      snprintf(status.message, sizeof status.message, "cannot load %s from %s", table[at].name, path);
    free(copy);
  }}
  if (file) fclose(file);
  if (status.code != CUDA_SUCCESS) {prefix}_free_weights(weights);
  return status;
}}
"""
