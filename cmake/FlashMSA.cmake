# Finds LLVM and MLIR, and defines how flashmsa's components are built.

find_package(MLIR CONFIG HINTS ${FLASHMSA_LLVM_PREFIX}/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR
    "flashmsa needs LLVM and MLIR 22. Run scripts/setup to install them, or "
    "set FLASHMSA_LLVM_PREFIX to an installation.")
endif()

add_compile_options(-Wall -Wextra -Wno-unused-parameter
                    -ffunction-sections -fdata-sections)
add_link_options(-fuse-ld=lld)
include_directories(${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include ${MLIR_INCLUDE_DIRS}
                    ${LLVM_INCLUDE_DIRS})

add_custom_target(FlashMSAGenerated)

# flashmsa_tablegen(<file.td> <output> <flags> [<output> <flags>]...)
function(flashmsa_tablegen source)
  set(includes ${PROJECT_SOURCE_DIR}/include ${MLIR_INCLUDE_DIRS})
  list(TRANSFORM includes PREPEND -I)
  while(ARGN)
    list(POP_FRONT ARGN output flags)
    separate_arguments(flags)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${output})
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${flags} ${includes}
              ${CMAKE_CURRENT_SOURCE_DIR}/${source} --write-if-changed
              -o ${output} -d ${output}.d
      DEPENDS ${source}
      DEPFILE ${output}.d
      VERBATIM)
    list(APPEND outputs ${output})
  endwhile()
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${source})
  string(MAKE_C_IDENTIFIER ${name} name)
  add_custom_target(${name} DEPENDS ${outputs})
  add_dependencies(FlashMSAGenerated ${name})
endfunction()

set(FLASHMSA_PCH_OPTIONS
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(FlashMSAPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_compile_options(FlashMSAPrecompiled PRIVATE ${FLASHMSA_PCH_OPTIONS})
target_precompile_headers(FlashMSAPrecompiled PRIVATE
                          ${PROJECT_SOURCE_DIR}/cmake/Precompiled.h)

# flashmsa_library(<name> <source>... [LINK <component>...])
#
# A static library of the compiler. LINK names the components it may use.
function(flashmsa_library name)
  cmake_parse_arguments(ARG "" "" LINK ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  target_compile_options(${name} PRIVATE ${FLASHMSA_PCH_OPTIONS})
  target_precompile_headers(${name} REUSE_FROM FlashMSAPrecompiled)
  add_dependencies(${name} FlashMSAGenerated)
endfunction()

# Debian's CMake targets for the static libraries pull in libLLVM.so, so the
# archives go to lld directly. It takes what it needs, in any order.
file(GLOB FLASHMSA_UPSTREAM_ARCHIVES
     ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
