# Makes <build>/python/flashmsa a complete package: the extension, with links to
# the Python sources and to the library.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${PROJECT_BINARY_DIR}/python/flashmsa)

Python_add_library(FlashMSAPython MODULE Native.cpp)
target_compile_definitions(FlashMSAPython PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(FlashMSAPython PRIVATE flashmsa)
target_link_options(FlashMSAPython PRIVATE
  -static-libstdc++ -static-libgcc LINKER:--gc-sections,--exclude-libs,ALL)
set_target_properties(FlashMSAPython PROPERTIES
  OUTPUT_NAME _native
  SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY ${package}
  CXX_VISIBILITY_PRESET hidden
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH $ORIGIN)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS
     RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/flashmsa
     flashmsa/*.py flashmsa/*.pyi flashmsa/py.typed)
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH directory)
  file(MAKE_DIRECTORY ${package}/${directory})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/flashmsa/${source}
       ${package}/${source} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../lib/libflashmsa.so ${package}/libflashmsa.so SYMBOLIC)

# The binaries of the wheel.
install(TARGETS FlashMSAPython flashmsa LIBRARY DESTINATION flashmsa
        COMPONENT Python EXCLUDE_FROM_ALL)
