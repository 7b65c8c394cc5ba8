// Declarations of both dialects, and what their verifiers share.

#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlsysc {
using namespace mlir;

/// `(%i, %j) in (%m, %n) { ... }`
ParseResult parseWorkItems(OpAsmParser &parser, SmallVectorImpl<OpAsmParser::UnresolvedOperand> &extents,
                           Region &body);
void printWorkItems(OpAsmPrinter &printer, Operation *op, OperandRange extents, Region &body);
LogicalResult verifyWorkItems(Operation *op, OperandRange extents, Region &body);

/// Checks an access to the window of `memory` that holds a value of type `tile`.
LogicalResult verifyWindow(Operation *op, Type memory, Type tile, ValueRange offsets, ValueRange bounds);

/// Checks that `a` @ `b` can be added to `acc`.
LogicalResult verifyProduct(Operation *op, ArrayRef<int64_t> a, Type aElement, ArrayRef<int64_t> b,
                            Type bElement, ShapedType acc);

/// A scalar has the empty shape.
inline ArrayRef<int64_t> shapeOf(Type type) {
  auto shaped = dyn_cast<ShapedType>(type);
  return shaped ? shaped.getShape() : ArrayRef<int64_t>();
}

namespace pipe {
bool isBuffer(Type type);
bool isTensorBuffer(Type type);
}
} // namespace mlsysc

#include "tile/Dialect.h.inc"
#include "tile/Enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "tile/Attrs.h.inc"
#define GET_OP_CLASSES
#include "tile/Ops.h.inc"
