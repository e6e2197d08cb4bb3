# What compiled functions call. It uses neither LLVM nor a CUDA toolkit.
add_library(FlashMSARuntime STATIC
  Device.cpp
  Driver.cpp
  Float16.cpp
  Launch.cpp
  Memory.cpp
  Status.cpp
  TensorMap.cpp)
target_link_libraries(FlashMSARuntime PUBLIC ${CMAKE_DL_LIBS})
