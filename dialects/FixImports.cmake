# mlir-tblgen writes imports for a module inside mlir.dialects; ours live outside it.
file(READ "${FILE}" text)
string(REPLACE "from ._ods_common" "from mlir.dialects._ods_common" text "${text}")
file(WRITE "${FILE}" "${text}")
