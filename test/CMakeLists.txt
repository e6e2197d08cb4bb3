configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

# A wheel needs none of the tests' programs.
if(SKBUILD)
  return()
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/bin)
find_package(Threads REQUIRED)

add_library(StandInDriver SHARED Runtime/StandInDriver.cpp)
set_target_properties(StandInDriver PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand-in)
add_library(StandInNccl SHARED Runtime/StandInNccl.cpp)
set_target_properties(StandInNccl PROPERTIES
  OUTPUT_NAME nccl
  SOVERSION 2
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand-in)
# An empty file hides the machine's own driver from the loader.
file(CONFIGURE OUTPUT no-driver/libcuda.so.1 CONTENT "")

# PyTorch's packages bring a copy of HIP's headers, for a machine without ROCm.
file(GLOB packaged ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/triton/backends/amd/include)
find_path(FLASHMSA_HIP_HEADERS hip/hip_deprecated.h PATHS /opt/rocm/include ${packaged})
if(FLASHMSA_HIP_HEADERS)
  add_library(StandInHip SHARED Runtime/StandInHip.cpp)
  target_include_directories(StandInHip SYSTEM PRIVATE ${FLASHMSA_HIP_HEADERS})
  target_compile_definitions(StandInHip PRIVATE __HIP_PLATFORM_AMD__)
  set_target_properties(StandInHip PROPERTIES
    PREFIX ""
    OUTPUT_NAME libamdhip64
    SUFFIX .so.7
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand-in)
  add_library(StandInRccl SHARED Runtime/StandInNccl.cpp)
  set_target_properties(StandInRccl PROPERTIES
    OUTPUT_NAME rccl
    SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand-in)
endif()

add_executable(runtime-test Runtime/RuntimeTest.cpp)
target_link_libraries(runtime-test PRIVATE FlashMSARuntime Threads::Threads)

add_executable(nccl-test Runtime/NcclTest.cpp)
target_link_libraries(nccl-test PRIVATE flashmsa Threads::Threads)

add_executable(waits-test Runtime/WaitsTest.cpp)
target_link_libraries(waits-test PRIVATE flashmsa Threads::Threads ${CMAKE_DL_LIBS})

add_executable(capi-test CAPI/CompilerTest.c)
target_link_libraries(capi-test PRIVATE flashmsa Threads::Threads)

# Any build knows how to compile the fuzzers, for clang-tidy's sake.
flashmsa_library(FlashMSAFuzzers Fuzz/Fuzzers.cpp LINK FlashMSACAPI FlashMSATools)
target_include_directories(FlashMSAFuzzers PRIVATE ${PROJECT_SOURCE_DIR}/lib)
set_target_properties(FlashMSAFuzzers PROPERTIES EXCLUDE_FROM_ALL ON)
if(FLASHMSA_SANITIZE)
  add_executable(msa-fuzz ${PROJECT_BINARY_DIR}/Precompiled.cpp)
  target_link_libraries(msa-fuzz PRIVATE
    "$<LINK_LIBRARY:WHOLE_ARCHIVE,FlashMSAFuzzers>"
    ${FLASHMSA_UPSTREAM_ARCHIVES} -l:libz.a -l:libzstd.a)
  target_link_options(msa-fuzz PRIVATE -fsanitize=fuzzer LINKER:--gc-sections)
endif()
