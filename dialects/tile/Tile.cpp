// Registration and verifiers of the tile dialect.

#include "Dialects.h"
#include "llvm/ADT/SmallVectorExtras.h"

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

static LogicalResult verifyAtomic(Operation *op, AtomicKind kind, Type memory) {
  Type element = getElementTypeOrSelf(memory);
  bool takesFloats = llvm::is_contained({AtomicKind::Add, AtomicKind::Max, AtomicKind::Min, AtomicKind::Exchange}, kind);
  bool isWide = element.isIntOrFloat() && llvm::is_contained({16u, 32u, 64u}, element.getIntOrFloatBitWidth());
  if (!isWide || (isa<FloatType>(element) && !takesFloats))
    return op->emitOpError("cannot ") << stringifyEnum(kind) << " elements of type " << element;
  return success();
}

LogicalResult AtomicOp::verify() {
  return success(succeeded(verifyAtomic(*this, getKind(), getType())) &&
                 succeeded(verifyIndices(*this, getDest().getType(), getType(), getIndices())));
}

LogicalResult CompareExchangeOp::verify() {
  return success(succeeded(verifyAtomic(*this, AtomicKind::Exchange, getType())) &&
                 succeeded(verifyIndices(*this, getDest().getType(), getType(), getIndices())));
}

LogicalResult AccumulateOp::verify() {
  if (getKind() == AtomicKind::Exchange)
    return emitOpError("cannot exchange: that is a tile.store");
  return success(succeeded(verifyAtomic(*this, getKind(), getValue().getType())) &&
                 succeeded(verifyWindow(*this, getDest().getType(), getValue().getType(), getOffsets(), getBounds())));
}

LogicalResult DotOp::verify() {
  auto a = getA().getType(), b = getB().getType();
  return verifyProduct(*this, a.getShape(), a.getElementType(), b.getShape(), b.getElementType(), getType());
}

/// For ops that treat several inputs of one shape alike. `change` turns that shape into the results'.
static LogicalResult verifyInStep(Operation *op, int64_t axis, function_ref<void(SmallVector<int64_t> &)> change) {
  if (op->getNumOperands() == 0 || op->getNumOperands() != op->getNumResults())
    return op->emitOpError("needs one result for each input, and at least one");
  auto first = cast<ShapedType>(op->getOperand(0).getType());
  if (failed(verifyAxis(op, axis, first)))
    return failure();
  SmallVector<int64_t> shape(first.getShape());
  change(shape);
  for (auto [input, output] : llvm::zip(op->getOperandTypes(), op->getResultTypes()))
    if (failed(verifyShape(op, input, first.getShape())) || failed(verifyShape(op, output, shape)) ||
        failed(verifyElements(op, input, output)))
      return failure();
  return success();
}

static LogicalResult verifyCombiner(Operation *op, Block &body) {
  auto elements = llvm::map_to_vector(op->getOperandTypes(), [](Type type) { return getElementTypeOrSelf(type); });
  if (!llvm::equal(body.getArgumentTypes(), llvm::concat<Type>(elements, elements)))
    return op->emitOpError("needs a body that takes two elements of each input");
  if (body.empty() || !isa<YieldOp>(body.back()) || !llvm::equal(body.back().getOperandTypes(), elements))
    return op->emitOpError("needs a body that yields one element of each input");
  for (Operation &inner : body)
    if (inner.getNumRegions() || !isMemoryEffectFree(&inner) ||
        llvm::any_of(inner.getResultTypes(), llvm::IsaPred<ShapedType>))
      return op->emitOpError("needs a body of scalar arithmetic, not ") << inner.getName();
  return success();
}

LogicalResult ReduceOp::verify() {
  auto drop = [&](SmallVector<int64_t> &shape) { shape.erase(shape.begin() + getAxis()); };
  return success(succeeded(verifyInStep(*this, getAxis(), drop)) &&
                 succeeded(verifyCombiner(*this, getBodyRegion().front())));
}

LogicalResult ScanOp::verify() {
  return success(succeeded(verifyInStep(*this, getAxis(), [](SmallVector<int64_t> &) {})) &&
                 succeeded(verifyCombiner(*this, getBodyRegion().front())));
}

/// The extent of `type` along `axis`, or 1 if it has no such axis.
static int64_t extentOf(Type type, uint64_t axis) { return axis < shapeOf(type).size() ? shapeOf(type)[axis] : 1; }

/// Checks that `other` has the shape of `tile`, except along `axis`.
static LogicalResult verifyAlong(Operation *op, int64_t axis, ShapedType tile, Type other) {
  if (failed(verifyAxis(op, axis, tile)))
    return failure();
  SmallVector<int64_t> shape(tile.getShape());
  shape[axis] = extentOf(other, axis);
  return verifyShape(op, other, shape);
}

LogicalResult SortOp::verify() {
  auto cut = [&](SmallVector<int64_t> &shape) { shape[getAxis()] = extentOf(getResult(0).getType(), getAxis()); };
  if (failed(verifyInStep(*this, getAxis(), cut)))
    return failure();
  for (Type type : getInputs().getTypes())
    if (!getElementTypeOrSelf(type).isIntOrIndex())
      return emitOpError("sorts integers, not ") << getElementTypeOrSelf(type);
  int64_t all = extentOf(getInputs().front().getType(), getAxis()), kept = extentOf(getResult(0).getType(), getAxis());
  if (!llvm::isPowerOf2_64(all) || !llvm::isPowerOf2_64(kept) || kept > all)
    return emitOpError("cannot keep ") << kept << " of " << all << ": both must be powers of two, and in that order";
  if (getBitonic() && kept < all)
    return emitOpError("must keep all of a bitonic row");
  return success();
}

LogicalResult SliceOp::verify() {
  auto input = getInput().getType();
  if (failed(verifyAlong(*this, getAxis(), input, getType())))
    return failure();
  int64_t first = getStartAttr().getInt(), step = getStepAttr().getInt(), extent = extentOf(input, getAxis());
  int64_t last = first + (extentOf(getType(), getAxis()) - 1) * step;
  if (step == 0)
    return emitOpError("needs a step that is not zero");
  if (std::min(first, last) < 0 || std::max(first, last) >= extent)
    return emitOpError("runs from ") << first << " to " << last << " in an axis of " << extent;
  return verifyElements(*this, input, getType());
}

LogicalResult ConcatenateOp::verify() {
  int64_t total = 0;
  for (Type input : getInputs().getTypes()) {
    if (failed(verifyAlong(*this, getAxis(), getType(), input)) || failed(verifyElements(*this, input, getType())))
      return failure();
    total += extentOf(input, getAxis());
  }
  if (total != extentOf(getType(), getAxis()))
    return emitOpError("joins ") << total << " elements along its axis, not " << extentOf(getType(), getAxis());
  return success();
}

LogicalResult TakeOp::verify() {
  auto input = getInput().getType();
  return success(succeeded(verifyAlong(*this, getAxis(), input, getType())) &&
                 succeeded(verifyShape(*this, getPlaces().getType(), getType().getShape())) &&
                 succeeded(verifyElements(*this, input, getType())));
}

LogicalResult PermuteOp::verify() {
  auto input = getInput().getType();
  SmallVector<int64_t> sorted(getOrder());
  llvm::sort(sorted);
  if (!llvm::equal(sorted, llvm::seq<int64_t>(0, input.getRank())))
    return emitOpError("needs each of its ") << input.getRank() << " axes once, not [" << getOrder() << "]";
  auto shape = llvm::map_to_vector(getOrder(), [&](int64_t axis) { return input.getDimSize(axis); });
  return success(succeeded(verifyShape(*this, getType(), shape)) && succeeded(verifyElements(*this, input, getType())));
}

LogicalResult RandomOp::verify() {
  if (!getElementTypeOrSelf(getOffset()).isInteger(64) || !getElementTypeOrSelf(getType()).isInteger(32))
    return emitOpError("takes i64 and gives i32");
  return verifyShape(*this, getType(), shapeOf(getOffset().getType()));
}

/// Checks the text of a print or an assertion, and that all of the op's tiles have one shape.
static LogicalResult verifyLine(Operation *op, StringRef text, ValueRange values) {
  size_t fields = 0;
  while (!text.empty()) {
    if (text.consume_front("{}") || text.consume_front("{u}"))
      ++fields;
    else if (text.consume_front("{{") || text.consume_front("}}"))
      continue;
    else if (text.front() == '{' || text.front() == '}')
      return op->emitOpError("has a brace that is not part of {}, {u}, {{ or }}");
    else
      text = text.drop_front();
  }
  if (fields != values.size())
    return op->emitOpError("has ") << fields << " fields for " << values.size() << " values";
  auto tiles = llvm::make_filter_range(op->getOperandTypes(), llvm::IsaPred<ShapedType>);
  for (Type tile : tiles)
    if (failed(verifyShape(op, tile, shapeOf(*tiles.begin()))))
      return failure();
  return success();
}

LogicalResult PrintOp::verify() { return verifyLine(*this, getText(), getValues()); }

LogicalResult AssertOp::verify() {
  if (!getElementTypeOrSelf(getCondition()).isInteger(1))
    return emitOpError("needs a condition of i1, not ") << getCondition().getType();
  return verifyLine(*this, getText(), getValues());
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
