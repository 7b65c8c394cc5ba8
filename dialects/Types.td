// Type constraints that both dialects use.

#ifndef MLSYSC_TYPES
#define MLSYSC_TYPES

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Scalar : AnyTypeOf<[AnySignlessInteger, Index, AnyFloat], "scalar">;
def Tile_Tensor : Type<And<[StaticShapeTensorOf<[Tile_Scalar]>.predicate,
                            CPred<"::llvm::cast<::mlir::ShapedType>($_self).getRank() > 0">,
                            CPred<"::llvm::cast<::mlir::ShapedType>($_self).getNumElements() > 0">]>,
                       "non-empty tile of static shape", "::mlir::RankedTensorType">;
def Tile_Value : AnyTypeOf<[Tile_Scalar, Tile_Tensor], "scalar or non-empty tile of static shape">;

#endif
