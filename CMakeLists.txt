# Builds the dialects from TableGen: one small library, the Python op classes and the reference.
cmake_minimum_required(VERSION 3.20)
project(mlsysc LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter)

# MLIR and LLVM come from wheels. Each of the two folders may be spread over several site folders.
function(find_in_wheel variable path)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
      "import os, sys; print(next(p for d in sys.path if os.path.exists(p := os.path.join(d, '${path}'))))"
    OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${path} not found: install the build requirements in pyproject.toml")
  endif()
  set(${variable} "${found}" PARENT_SCOPE)
endfunction()

set(so ${CMAKE_SHARED_LIBRARY_SUFFIX})
find_in_wheel(TBLGEN mlir/bin/mlir-tblgen)
find_in_wheel(MLIR_INCLUDE mlir/include)
find_in_wheel(LLVM_INCLUDE llvm/include)
find_in_wheel(MLIR_LIBRARY mlir/_mlir_libs/libMLIRPythonCAPI${so})
find_in_wheel(LLVM_LIBRARY llvm/lib/libLLVM${so})

set(source "${CMAKE_SOURCE_DIR}/dialects")
set(definitions "${source}/Types.td" "${source}/tile/Tile.td" "${source}/pipe/Pipe.td"
                "${source}/tm_tensor/TM_Tensor.td")

# tablegen(OUTPUT flags...) runs mlir-tblgen on the file of the current ${dialect}.
macro(tablegen output)
  set(path "${CMAKE_BINARY_DIR}/${dialect}/${output}")
  add_custom_command(
    OUTPUT "${path}" DEPENDS ${definitions}
    COMMAND "${TBLGEN}" "${td}" -I "${source}" -I "${MLIR_INCLUDE}" ${ARGN} -o "${path}"
    COMMAND "${CMAKE_COMMAND}" "-DFILE=${path}" -P "${source}/FixImports.cmake")
  list(APPEND generated "${path}")
endmacro()

foreach(name Tile Pipe TM_Tensor)
  string(TOLOWER ${name} dialect)
  set(td "${source}/${dialect}/${name}.td")
  file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/${dialect}")
  tablegen(Dialect.h.inc -gen-dialect-decls -dialect=${dialect})
  tablegen(Dialect.cpp.inc -gen-dialect-defs -dialect=${dialect})
  tablegen(Enums.h.inc -gen-enum-decls)
  tablegen(Enums.cpp.inc -gen-enum-defs)
  tablegen(Attrs.h.inc -gen-attrdef-decls -attrdefs-dialect=${dialect})
  tablegen(Attrs.cpp.inc -gen-attrdef-defs -attrdefs-dialect=${dialect})
  tablegen(Types.h.inc -gen-typedef-decls -typedefs-dialect=${dialect})
  tablegen(Types.cpp.inc -gen-typedef-defs -typedefs-dialect=${dialect})
  tablegen(Ops.h.inc -gen-op-decls)
  tablegen(Ops.cpp.inc -gen-op-defs)
  tablegen(${dialect}_ops.py -gen-python-op-bindings -bind-dialect=${dialect})
  tablegen(${dialect}.md -gen-dialect-doc -dialect=${dialect})
  install(FILES "${CMAKE_BINARY_DIR}/${dialect}/${dialect}_ops.py" "${CMAKE_BINARY_DIR}/${dialect}/${dialect}.md"
          DESTINATION mlsysc/_generated)
endforeach()

add_library(mlsysc_dialects MODULE
  dialects/Exports.cpp dialects/tile/Tile.cpp dialects/pipe/Pipe.cpp dialects/tm_tensor/TM_Tensor.cpp ${generated})
set_target_properties(mlsysc_dialects PROPERTIES
  CXX_STANDARD 17 SUFFIX .so VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(mlsysc_dialects PRIVATE "${source}" "${CMAKE_BINARY_DIR}")
target_include_directories(mlsysc_dialects SYSTEM PRIVATE "${MLIR_INCLUDE}" "${LLVM_INCLUDE}")
# These flags match the wheels' own build, whose assertions are on.
target_compile_options(mlsysc_dialects PRIVATE -fno-rtti -fno-exceptions -UNDEBUG)
# Linking libMLIR or the static archives instead would load a second MLIR beside the bindings' one.
target_link_libraries(mlsysc_dialects PRIVATE "${MLIR_LIBRARY}" "${LLVM_LIBRARY}")
install(TARGETS mlsysc_dialects DESTINATION mlsysc/_generated)
