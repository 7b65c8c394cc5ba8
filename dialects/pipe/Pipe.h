// Declarations of the pipe dialect.

#pragma once

#include "Dialects.h"

#include "pipe/Dialect.h.inc"
#include "pipe/Enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "pipe/Attrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "pipe/Types.h.inc"
#define GET_OP_CLASSES
#include "pipe/Ops.h.inc"
