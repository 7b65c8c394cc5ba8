// What Python calls through ctypes: registration, and queries that MLIR's bindings lack.

#include "pipe/Pipe.h"
#include "tm_tensor/Dialect.h.inc"

#include "mlir/CAPI/IR.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlsysc;

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void mlsyscRegisterDialects(MlirDialectRegistry registry) {
  unwrap(registry)->insert<tile::TileDialect, pipe::PipeDialect, tm_tensor::TMTensorDialect>();
}

EXPORT bool mlsyscIsMemoryEffectFree(MlirOperation op) { return isMemoryEffectFree(unwrap(op)); }

EXPORT bool mlsyscIsTriviallyDead(MlirOperation op) { return isOpTriviallyDead(unwrap(op)); }

/// Calls `found` with each op of `root`, itself included, whose name is one of the `count` in `names`.
EXPORT void mlsyscFindOps(MlirOperation root, const char **names, int count, void (*found)(Operation *)) {
  SmallVector<StringRef> wanted(names, names + count);
  unwrap(root)->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (llvm::is_contained(wanted, op->getName().getStringRef()))
      found(op);
  });
}

/// Points `data` at the storage of a dense or dense_resource attribute. Gives its size, or -1 if it has none.
EXPORT int64_t mlsyscElementsData(MlirAttribute attribute, const char **data) {
  ArrayRef<char> bytes;
  auto resource = dyn_cast<DenseResourceElementsAttr>(unwrap(attribute));
  if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(unwrap(attribute)))
    bytes = dense.getRawData();
  else if (resource && resource.getRawHandle().getBlob())
    bytes = resource.getRawHandle().getBlob()->getData();
  else
    return -1;
  *data = bytes.data();
  return bytes.size();
}
