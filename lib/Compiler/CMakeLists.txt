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

# Generated headers start with copies of these, and include no other of ours.
foreach(name Runtime Cluster)
  set(header ${PROJECT_SOURCE_DIR}/include/flashmsa-c/${name}.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX REPLACE "#include \"[^\n]*\n+" "" text "${text}")
  file(CONFIGURE OUTPUT ${name}Header.inc CONTENT [[R"header(@text@)header"]] @ONLY)
endforeach()
target_include_directories(FlashMSACompiler PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
