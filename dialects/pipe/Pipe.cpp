// Registration and verifiers of the pipe dialect.

#include "pipe/Pipe.h"

using namespace mlsysc;
using namespace mlsysc::pipe;

/// A slot's buffer types are those in the type of its ring, so they are not written again.
static ParseResult parseSlotTypes(OpAsmParser &parser, Type ring, SmallVectorImpl<Type> &buffers) {
  if (!isa<RingType>(ring))
    return parser.emitError(parser.getNameLoc(), "expected a !pipe.ring type");
  llvm::append_range(buffers, cast<RingType>(ring).getBuffers());
  return success();
}
static void printSlotTypes(OpAsmPrinter &, Operation *, Type, TypeRange) {}

#include "pipe/Dialect.cpp.inc"
#include "pipe/Enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "pipe/Attrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "pipe/Types.cpp.inc"
#define GET_OP_CLASSES
#include "pipe/Ops.cpp.inc"

namespace {
/// Prints each ring's type once, at the top of the file.
struct RingAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;
  AliasResult getAlias(Type type, raw_ostream &os) const override {
    if (!isa<RingType>(type))
      return AliasResult::NoAlias;
    os << "ring";
    return AliasResult::FinalAlias;
  }
};
} // namespace

void PipeDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "pipe/Attrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "pipe/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "pipe/Ops.cpp.inc"
      >();
  addInterfaces<RingAliases>();
}

bool mlsysc::pipe::isBuffer(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer && buffer.hasStaticShape() && buffer.getRank() > 0 && buffer.getNumElements() > 0 &&
         buffer.getElementType().isIntOrIndexOrFloat() && isa_and_nonnull<SharedAttr>(buffer.getMemorySpace());
}

bool mlsysc::pipe::isTensorBuffer(Type type) {
  constexpr int64_t lanes = 128, cellBits = 32;
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer && isa_and_nonnull<TensorAttr>(buffer.getMemorySpace()) && buffer.hasStaticShape() &&
         buffer.getRank() == 2 && buffer.getNumElements() > 0 && buffer.getElementType().isIntOrFloat() &&
         llvm::is_contained({8u, 16u, 32u}, buffer.getElementTypeBitWidth()) && buffer.getDimSize(0) % lanes == 0 &&
         buffer.getDimSize(1) * buffer.getElementTypeBitWidth() % cellBits == 0;
}

LogicalResult SharedAttr::verify(function_ref<InFlightDiagnostic()> error, int64_t width) {
  if (!llvm::is_contained({0, 16, 32, 64, 128}, width))
    return error() << "a panel is 0, 16, 32, 64 or 128 bytes wide, not " << width;
  return success();
}

LogicalResult RingType::verify(function_ref<InFlightDiagnostic()> error, int64_t depth,
                               ArrayRef<Type> buffers) {
  if (depth < 1)
    return error() << "a ring needs at least one slot";
  for (Type type : buffers) {
    if (isTensorBuffer(type))
      continue;
    if (!isBuffer(type))
      return error() << "a ring holds buffers of static shape in #pipe.shared, not " << type
                     << " (or, in #pipe.tensor, matrices of whole words and blocks of 128 rows)";
    auto buffer = cast<MemRefType>(type);
    Type element = buffer.getElementType();
    int64_t bytes = element.isIndex() ? 4 : llvm::divideCeil(element.getIntOrFloatBitWidth(), 8);
    int64_t width = cast<SharedAttr>(buffer.getMemorySpace()).getWidth();
    if (width && buffer.getShape().back() * bytes % width)
      return error() << "the rows of " << type << " are not a whole number of panels";
  }
  return success();
}

LogicalResult KernelOp::verify() {
  constexpr int64_t maxWarps = 32, maxClusterSize = 16;
  if (auto cluster = getCluster())
    if (cluster->size() != 2 || llvm::any_of(*cluster, [](int64_t n) { return n < 1 || n > maxClusterSize; }) ||
        (*cluster)[0] * (*cluster)[1] > maxClusterSize)
      return emitOpError("needs a cluster of two axes and 1 to ") << maxClusterSize << " CTAs";
  int64_t warps = 0;
  for (auto role : getOps<RoleOp>())
    warps += std::min<uint64_t>(role.getWarps(), maxWarps + 1);
  if (warps > maxWarps)
    return emitOpError("has more than the ") << maxWarps << " warps that a CTA can hold";
  return success();
}

LogicalResult RoleOp::verify() {
  if (auto registers = getRegisters()) {
    if (*registers < 24 || *registers > 256 || *registers % 8)
      return emitOpError("needs a multiple of 8 registers from 24 to 256, not ") << *registers;
    // setmaxnreg acts on whole warpgroups.
    uint64_t warps = 0;
    for (auto role : (*this)->getParentOfType<KernelOp>().getOps<RoleOp>()) {
      if (role.getRegisters() == registers)
        warps += role.getWarps();
      else if (warps % 4)
        break;
    }
    if (warps % 4)
      return emitOpError("can set its registers only if its warps are a multiple of 4, with neighbours that ask the same");
  }
  return success();
}

LogicalResult WorkOp::verify() { return verifyWorkItems(*this, getExtents(), getBodyRegion()); }

template <typename SlotOp> static LogicalResult verifySlot(SlotOp op) {
  if (!llvm::equal(op.getResultTypes(), op.getRing().getType().getBuffers()))
    return op.emitOpError("must give the buffers of its ring");
  return success();
}

LogicalResult AcquireOp::verify() { return verifySlot(*this); }
LogicalResult WaitOp::verify() { return verifySlot(*this); }

LogicalResult CopyAsyncOp::verify() {
  if (getMulticast() && (getEngine() != Engine::Tma || *getMulticast() > 1))
    return emitOpError("can multicast only by tma, along axis 0 or 1");
  auto source = getSource().getType(), buffer = getBuffer().getType();
  if (getIndices().empty())
    return verifyWindow(*this, source, buffer, getOffsets(), getBounds());
  if (getEngine() != Engine::Async || !getOffsets().empty() || !getBounds().empty())
    return emitOpError("can gather only by async, and with neither offsets nor bounds");
  if (size_t(source.getRank()) != getIndices().size() || source.getElementType() != buffer.getElementType())
    return emitOpError("needs an index for each axis of ") << source << ", and a buffer of its elements";
  for (Type type : getIndices().getTypes())
    if (auto index = dyn_cast<RankedTensorType>(type); index && index.getShape() != buffer.getShape())
      return emitOpError("needs indices in the shape of its buffer, not ") << index;
  return success();
}

LogicalResult StoreAsyncOp::verify() {
  return verifyWindow(*this, getDest().getType(), getBuffer().getType(), getOffsets(), {});
}

static LogicalResult verifySameElements(Operation *op, ShapedType tile, ShapedType buffer,
                                        std::optional<uint64_t> column) {
  if (isTensorBuffer(buffer)) {
    if (tile.getRank() != 2 || tile.getDimSize(0) != buffer.getDimSize(0) ||
        tile.getElementType() != buffer.getElementType() ||
        int64_t(column.value_or(0)) > buffer.getDimSize(1) - tile.getDimSize(1) ||
        (!column && tile.getShape() != buffer.getShape()))
      return op->emitOpError("needs ") << tile << " to be whole columns of " << buffer;
    return success();
  }
  if (column)
    return op->emitOpError("takes a column only in #pipe.tensor");
  if (tile.getNumElements() != buffer.getNumElements() || tile.getElementType() != buffer.getElementType())
    return op->emitOpError("needs the same elements in ") << tile << " and " << buffer;
  return success();
}

LogicalResult WriteOp::verify() {
  return verifySameElements(*this, getValue().getType(), getBuffer().getType(), getColumn());
}

LogicalResult ReadOp::verify() {
  MemRefType buffer = getBuffer().getType();
  if (!getPart())
    return verifySameElements(*this, getType(), buffer, getColumn());
  int64_t each = getType().getNumElements(), all = buffer.getNumElements();
  if (isTensorBuffer(buffer) || getColumn() || getType().getElementType() != buffer.getElementType() ||
      all % each || int64_t(*getPart()) >= all / each)
    return emitOpError("needs ") << buffer << " to be shared memory that has this part";
  return success();
}

static LogicalResult verifyAnswer(Operation *op, MemRefType buffer) {
  if (buffer.getNumElements() != 4 || !buffer.getElementType().isInteger(32))
    return op->emitOpError("needs a buffer of four i32, not ") << buffer;
  return success();
}

LogicalResult StealOp::verify() { return verifyAnswer(*this, getBuffer().getType()); }
LogicalResult StolenOp::verify() { return verifyAnswer(*this, getBuffer().getType()); }

LogicalResult SliceOp::verify() {
  auto input = getInput().getType();
  if (input.getRank() != getType().getRank() || size_t(input.getRank()) != getOffsets().size() ||
      input.getElementType() != getType().getElementType())
    return emitOpError("must keep the rank and the element type, and have an offset for each axis");
  for (auto [offset, part, whole] : llvm::zip(getOffsets(), getType().getShape(), input.getShape()))
    if (offset < 0 || offset > whole - part)
      return emitOpError("reaches outside ") << input;
  return success();
}

/// The operand as a matrix: a buffer's leading dimensions together are its rows.
static SmallVector<int64_t> matrixShape(ShapedType type, bool transposed) {
  if (isa<TensorType>(type))
    return SmallVector<int64_t>(type.getShape());
  int64_t columns = type.getShape().back(), rows = type.getNumElements() / columns;
  return transposed ? SmallVector<int64_t>{columns, rows} : SmallVector<int64_t>{rows, columns};
}

LogicalResult MmaOp::verify() {
  auto a = cast<ShapedType>(getA().getType());
  auto b = getB().getType();
  if (getTransposeA() && isa<TensorType>(a))
    return emitOpError("can transpose only a buffer");
  if (getAcc().getType() != getType() && getAcc().getType() != getType().getTile())
    return emitOpError("must give a token for the type of its accumulator");
  return verifyProduct(*this, matrixShape(a, getTransposeA()), a.getElementType(),
                       matrixShape(b, getTransposeB()), b.getElementType(), getType().getTile());
}

LogicalResult MmaIntoOp::verify() {
  auto a = getA().getType(), b = getB().getType();
  if (getTransposeA() && isTensorBuffer(a))
    return emitOpError("cannot transpose tensor memory");
  auto left = matrixShape(a, getTransposeA()), right = matrixShape(b, getTransposeB());
  right[1] *= getPaired() ? 2 : 1;
  if (getScales().empty())
    return verifyProduct(*this, left, a.getElementType(), right, b.getElementType(), getAcc().getType());
  if (getScales().size() != 3 || !isBuffer(getScales()[0].getType()) || !isBuffer(getScales()[1].getType()) ||
      !isTensorBuffer(getScales()[2].getType()))
    return emitOpError("needs two buffers of scales in #pipe.shared, and one for them in #pipe.tensor");
  if (a.getElementTypeBitWidth() != 8 || b.getElementTypeBitWidth() != 8 || getTransposeA() || !getTransposeB())
    return emitOpError("can scale only operands of bytes whose rows run along K");
  Type any = Float16Type::get(getContext());
  return verifyProduct(*this, left, any, right, any, getAcc().getType());
}
