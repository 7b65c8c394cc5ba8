// Registration of the tm_tensor dialect.

#include "Dialects.h"

#include "tm_tensor/Dialect.h.inc"
#define GET_OP_CLASSES
#include "tm_tensor/Ops.h.inc"

#include "tm_tensor/Dialect.cpp.inc"
#define GET_OP_CLASSES
#include "tm_tensor/Ops.cpp.inc"

void mlsysc::tm_tensor::TMTensorDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "tm_tensor/Ops.cpp.inc"
      >();
}
