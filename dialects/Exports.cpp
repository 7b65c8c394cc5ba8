// What Python calls through ctypes: registration, and queries that MLIR's bindings lack.

#include "pipe/Pipe.h"
#include "tm_tensor/Dialect.h.inc"

#include "mlir/CAPI/IR.h"

using namespace mlsysc;

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void mlsyscRegisterDialects(MlirDialectRegistry registry) {
  unwrap(registry)->insert<tile::TileDialect, pipe::PipeDialect, tm_tensor::TMTensorDialect>();
}

EXPORT bool mlsyscIsMemoryEffectFree(MlirOperation op) { return isMemoryEffectFree(unwrap(op)); }

EXPORT bool mlsyscIsTriviallyDead(MlirOperation op) { return isOpTriviallyDead(unwrap(op)); }
