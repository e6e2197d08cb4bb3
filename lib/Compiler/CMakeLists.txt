flashmsa_library(FlashMSACompiler
  Backend.cpp
  DeviceCode.cpp
  Extrema.cpp
  Fingerprint.cpp
  HostCode.cpp
  Library.cpp
  Lld.cpp
  Program.cpp
  Ptxas.cpp
  Source.cpp
  SpillSlots.cpp
  Subprocess.cpp
  Target.cpp
  Text.cpp
  LINK
  FlashMSAPipelines
  FlashMSARuntime
  FlashMSASimulator)

# Generated headers start with a copy of this one.
set(header ${PROJECT_SOURCE_DIR}/include/flashmsa-c/Runtime.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} text)
file(CONFIGURE OUTPUT RuntimeHeader.inc CONTENT [[R"header(@text@)header"]] @ONLY)
target_include_directories(FlashMSACompiler PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
