"""The declarations that a C or C++ program uses."""

from mlsysc.runtime.arguments import type_text
from mlsysc.runtime.export.syntax import quote, scalar_type
from mlsysc.runtime.manifest import Manifest, Value

BANNER = "/* Written by mlsysc export."

_SHARED_TYPES = """\
#ifndef MLSYSC_TYPES_1
#define MLSYSC_TYPES_1
typedef struct {
  CUdeviceptr data;
  int rank;
  const int64_t *shape;
  const int64_t *strides; /* In elements. NULL means dense, with the last axis contiguous. */
} mlsysc_array;

typedef struct {
  CUresult code;     /* CUDA_SUCCESS, the driver's error, or CUDA_ERROR_INVALID_VALUE for wrong arguments. */
  char message[252]; /* The cause of a failure. */
} mlsysc_status;
#endif"""


def results(manifest: Manifest) -> list[Value]:
    return [value for value in manifest.values if value.kind == "result"]


def identifier(manifest: Manifest, value: Value) -> str:
    """Names from the input could be anything, so they appear only in strings and comments."""
    return f"arg{value.index}" if value.is_argument else f"result{results(manifest).index(value)}"


def signatures(manifest: Manifest, prefix: str) -> dict[str, str]:
    def declare(value: Value) -> str:
        kind = scalar_type(value.dtype) if value.kind == "scalar" else "mlsysc_array"
        return f"{kind} {identifier(manifest, value)}"

    program, arguments = f"const {prefix}_program *program", [*map(declare, manifest.arguments)]
    shapes = [f"int64_t *{identifier(manifest, value)}_shape" for value in results(manifest)]
    outputs = [*map(declare, results(manifest)), "CUdeviceptr workspace", "size_t workspace_bytes"]
    lists = {
        "create": [f"{prefix}_program **program"],
        "sizes": [program, *arguments, *shapes, "size_t *workspace_bytes"],
        "run": [program, "CUstream stream", *arguments, *outputs],
        "destroy": [f"{prefix}_program *program"],
    }
    return {name: f"mlsysc_status {prefix}_{name}({', '.join(params)})" for name, params in lists.items()}


def _describe(manifest: Manifest, value: Value) -> str:
    remarks = [f"{type_text(value)}, {quote(value.name)}"]
    if value.kind == "scalar" and not value.dtype.is_integer and scalar_type(value.dtype).startswith("uint"):
        remarks.append("as its bits")
    if value.written and value.is_argument:
        remarks.append("written in place")
    remarks += [f"may be exactly arg{index}" for index in value.may_alias if not value.clear]
    return f" *   {identifier(manifest, value)}: {', '.join(remarks)}\n"


def header(manifest: Manifest, prefix: str, more: str = "") -> str:
    declared = signatures(manifest, prefix)
    values = "".join(_describe(manifest, value) for value in (*manifest.arguments, *results(manifest)))
    return f"""\
{BANNER} The function {quote(manifest.name)}, for {manifest.target}. Link with -lcuda.
 *
{values} */
#ifndef MLSYSC_EXPORT_{prefix}_H
#define MLSYSC_EXPORT_{prefix}_H

#include <cuda.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{_SHARED_TYPES}

typedef struct {prefix}_program {prefix}_program;

/* Load the kernels for the GPU of the current context. Threads and streams may share the program. */
{declared["create"]};

/* Find each result's shape and the size of the workspace. No data is read, and any output may be NULL. */
{declared["sizes"]};

/* Queue the work on the stream. This neither allocates nor waits, so a CUDA graph can capture it.
 * Calls that may run at the same time each need a workspace of their own. */
{declared["run"]};

/* Unload the kernels, once no stream or graph needs them. */
{declared["destroy"]};
{more}
#ifdef __cplusplus
}}
#endif
#endif
"""
