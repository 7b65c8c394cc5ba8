// Registration and verifiers of the tile dialect.

#include "Dialects.h"

using namespace mlsysc;
using namespace mlsysc::tile;

#include "tile/Dialect.cpp.inc"
#include "tile/Enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "tile/Attrs.cpp.inc"
#define GET_OP_CLASSES
#include "tile/Ops.cpp.inc"

namespace {
/// Prints each layout once, at the top of the file.
struct LayoutAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;
  AliasResult getAlias(Attribute attribute, raw_ostream &os) const override {
    if (!isa<LayoutAttr>(attribute))
      return AliasResult::NoAlias;
    os << "layout";
    return AliasResult::FinalAlias;
  }
};
} // namespace

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "tile/Attrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "tile/Ops.cpp.inc"
      >();
  addInterfaces<LayoutAliases>();
}

ParseResult mlsysc::parseWorkItems(OpAsmParser &parser,
                                   SmallVectorImpl<OpAsmParser::UnresolvedOperand> &extents, Region &body) {
  SmallVector<OpAsmParser::Argument> item;
  if (parser.parseArgumentList(item, OpAsmParser::Delimiter::Paren) || parser.parseKeyword("in") ||
      parser.parseOperandList(extents, OpAsmParser::Delimiter::Paren))
    return failure();
  for (auto &coordinate : item)
    coordinate.type = parser.getBuilder().getIndexType();
  return parser.parseRegion(body, item);
}

void mlsysc::printWorkItems(OpAsmPrinter &printer, Operation *, OperandRange extents, Region &body) {
  printer << "(" << ValueRange(body.getArguments()) << ") in (" << extents << ") ";
  printer.printRegion(body, /*printEntryBlockArgs=*/false);
}

LogicalResult mlsysc::verifyWorkItems(Operation *op, OperandRange extents, Region &body) {
  if (!llvm::equal(body.getArgumentTypes(), extents.getTypes()))
    return op->emitOpError("needs one index coordinate for each of its ") << extents.size() << " extents";
  return success();
}

static LogicalResult verifyElements(Operation *op, Type from, Type to) {
  if (getElementTypeOrSelf(from) != getElementTypeOrSelf(to))
    return op->emitOpError("cannot change the element type from ")
           << getElementTypeOrSelf(from) << " to " << getElementTypeOrSelf(to);
  return success();
}

LogicalResult mlsysc::verifyWindow(Operation *op, Type memory, Type tile, ValueRange offsets,
                                   ValueRange bounds) {
  size_t rank = shapeOf(memory).size();
  if (offsets.size() != rank)
    return op->emitOpError("needs ") << rank << " offsets, not " << offsets.size();
  if (!bounds.empty() && bounds.size() != rank)
    return op->emitOpError("needs ") << rank << " bounds, not " << bounds.size();
  if (shapeOf(tile).size() > rank)
    return op->emitOpError("cannot fit a tile of rank ") << shapeOf(tile).size() << " in rank " << rank;
  return verifyElements(op, memory, tile);
}

LogicalResult mlsysc::verifyProduct(Operation *op, ArrayRef<int64_t> a, Type aElement, ArrayRef<int64_t> b,
                                    Type bElement, ShapedType acc) {
  if (a.size() != 2 || b.size() != 2 || acc.getRank() != 2)
    return op->emitOpError("takes matrices");
  if (a[1] != b[0] || a[0] != acc.getDimSize(0) || b[1] != acc.getDimSize(1))
    return op->emitOpError("cannot add ") << a[0] << "x" << a[1] << " times " << b[0] << "x" << b[1] << " to "
                                          << acc.getDimSize(0) << "x" << acc.getDimSize(1);
  auto isFp8 = [](Type type) { return type.isFloat(8); };
  if (aElement != bElement && !(isFp8(aElement) && isFp8(bElement)))
    return op->emitOpError("cannot multiply ") << aElement << " by " << bElement;
  if (isa<FloatType>(aElement) ? !acc.getElementType().isF32() : !acc.getElementType().isInteger(32))
    return op->emitOpError("accumulates floats in f32 and integers in i32, not in ") << acc.getElementType();
  return success();
}

static LogicalResult verifyFill(Operation *op, Value fill, Type memory) {
  if (fill && fill.getType() != getElementTypeOrSelf(memory))
    return op->emitOpError("needs a fill of type ") << getElementTypeOrSelf(memory);
  return success();
}

static LogicalResult verifyIndices(Operation *op, Type memory, Type tile, ValueRange indices) {
  if (indices.size() != shapeOf(memory).size())
    return op->emitOpError("needs ") << shapeOf(memory).size() << " indices, not " << indices.size();
  for (Type index : indices.getTypes())
    if (!index.isIndex() && shapeOf(index) != shapeOf(tile))
      return op->emitOpError("needs indices of the shape of ") << tile << ", not " << index;
  return verifyElements(op, memory, tile);
}

static LogicalResult verifyAxis(Operation *op, int64_t axis, ShapedType tile) {
  if (axis < 0 || axis >= tile.getRank())
    return op->emitOpError("has no axis ") << axis << " in a tile of rank " << tile.getRank();
  return success();
}

static LogicalResult verifyShape(Operation *op, Type type, ArrayRef<int64_t> expected) {
  if (shapeOf(type) != expected)
    return op->emitOpError("expected the shape [") << expected << "], not " << type;
  return success();
}

LogicalResult DigitAttr::verify(function_ref<InFlightDiagnostic()> error, Axis, int64_t extent,
                                int64_t stride) {
  if (extent < 1 || stride < 1)
    return error() << "a digit's extent and stride must be positive";
  return success();
}

LogicalResult GridOp::verify() {
  if ((*this)->getParentOfType<GridOp>())
    return emitOpError("cannot be inside another grid");
  return verifyWorkItems(*this, getExtents(), getBodyRegion());
}

LogicalResult LoadOp::verify() {
  return success(succeeded(verifyWindow(*this, getSource().getType(), getType(), getOffsets(), getBounds())) &&
                 succeeded(verifyFill(*this, getFill(), getSource().getType())));
}

LogicalResult StoreOp::verify() {
  return verifyWindow(*this, getDest().getType(), getValue().getType(), getOffsets(), getBounds());
}

LogicalResult GatherOp::verify() {
  return success(succeeded(verifyIndices(*this, getSource().getType(), getType(), getIndices())) &&
                 succeeded(verifyFill(*this, getFill(), getSource().getType())));
}

LogicalResult ScatterOp::verify() {
  return verifyIndices(*this, getDest().getType(), getValue().getType(), getIndices());
}

LogicalResult AtomicOp::verify() {
  Type element = getElementTypeOrSelf(getType());
  bool ordered = getKind() == AtomicKind::Max || getKind() == AtomicKind::Min;
  if (!element.isInteger(32) && !element.isInteger(64) && (ordered || !element.isF32()))
    return emitOpError("cannot ") << stringifyEnum(getKind()) << " elements of type " << element;
  return verifyIndices(*this, getDest().getType(), getType(), getIndices());
}

LogicalResult DotOp::verify() {
  auto a = getA().getType(), b = getB().getType();
  return verifyProduct(*this, a.getShape(), a.getElementType(), b.getShape(), b.getElementType(), getType());
}

LogicalResult ReduceOp::verify() {
  if (getInputs().empty() || getInputs().size() != getOutputs().size())
    return emitOpError("needs one result for each input, and at least one");
  auto first = cast<ShapedType>(getInputs().front().getType());
  if (failed(verifyAxis(*this, getAxis(), first)))
    return failure();
  SmallVector<int64_t> reduced(first.getShape());
  reduced.erase(reduced.begin() + getAxis());
  SmallVector<Type> elements;
  for (auto [input, output] : llvm::zip(getInputs().getTypes(), getOutputs().getTypes())) {
    if (failed(verifyShape(*this, input, first.getShape())) || failed(verifyShape(*this, output, reduced)) ||
        failed(verifyElements(*this, input, output)))
      return failure();
    elements.push_back(getElementTypeOrSelf(input));
  }
  Block &body = getBodyRegion().front();
  if (!llvm::equal(body.getArgumentTypes(), llvm::concat<Type>(elements, elements)))
    return emitOpError("needs a body that takes two elements of each input");
  if (body.empty() || !isa<YieldOp>(body.back()) || !llvm::equal(body.back().getOperandTypes(), elements))
    return emitOpError("needs a body that yields one element of each input");
  for (Operation &op : body)
    if (op.getNumRegions() || !isMemoryEffectFree(&op) || llvm::any_of(op.getResultTypes(), llvm::IsaPred<ShapedType>))
      return emitOpError("needs a body of scalar arithmetic, not ") << op.getName();
  return success();
}

LogicalResult BroadcastOp::verify() {
  SmallVector<int64_t> kept(getType().getShape());
  int64_t next = getType().getRank() + 1;
  for (int64_t axis : llvm::reverse(getAxes())) {
    if (failed(verifyAxis(*this, axis, getType())))
      return failure();
    if (axis >= next)
      return emitOpError("needs its axes in increasing order");
    kept.erase(kept.begin() + (next = axis));
  }
  return success(succeeded(verifyShape(*this, getInput().getType(), kept)) &&
                 succeeded(verifyElements(*this, getInput().getType(), getType())));
}

LogicalResult IotaOp::verify() { return verifyAxis(*this, getAxis(), getType()); }

LogicalResult TransposeOp::verify() {
  auto input = getInput().getType();
  if (input.getRank() != 2)
    return emitOpError("takes a matrix");
  return success(succeeded(verifyShape(*this, getType(), {input.getDimSize(1), input.getDimSize(0)})) &&
                 succeeded(verifyElements(*this, input, getType())));
}

LogicalResult ReshapeOp::verify() {
  auto input = getInput().getType();
  if (input.getNumElements() != getType().getNumElements())
    return emitOpError("cannot turn ") << input.getNumElements() << " elements into "
                                       << getType().getNumElements();
  return verifyElements(*this, input, getType());
}

LogicalResult ConvertLayoutOp::verify() {
  return success(succeeded(verifyShape(*this, getType(), getInput().getType().getShape())) &&
                 succeeded(verifyElements(*this, getInput().getType(), getType())));
}

LogicalResult DequantizeOp::verify() {
  auto input = getInput().getType(), scales = getScales().getType();
  bool isPacked = input.getElementType().isInteger(8), isPower = scales.getElementType().isInteger(8);
  if (input.getRank() != 2 || !(isPacked || isa<Float8E4M3FNType, Float8E5M2Type>(input.getElementType())))
    return emitOpError("needs a matrix of fp8, or of i8 that holds pairs of E2M1, not ") << input;
  if (!isPower && !(isPacked && isa<Float8E4M3FNType>(scales.getElementType())))
    return emitOpError("needs scales of i8, or of f8E4M3FN for E2M1, not ") << scales;
  int64_t rows = input.getDimSize(0), columns = input.getDimSize(1) * (isPacked ? 2 : 1);
  int64_t covered = 4 * (isPower ? 32 : 16);
  if (rows % 128 || columns % covered)
    return emitOpError("needs a multiple of 128 rows and of ") << covered << " numbers in each, not " << input;
  if (!llvm::equal(scales.getShape(), ArrayRef<int64_t>{rows / 128, columns / covered, 32, 16}))
    return emitOpError("needs scales of the shape ") << rows / 128 << "x" << columns / covered << "x32x16, not " << scales;
  if (!getType().getElementType().isBF16() || !llvm::equal(getType().getShape(), ArrayRef<int64_t>{rows, columns}))
    return emitOpError("gives ") << rows << "x" << columns << " of bf16, not " << getType();
  return success();
}
