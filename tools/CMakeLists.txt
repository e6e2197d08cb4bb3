foreach(tool msa-opt)
  add_executable(${tool} ${tool}.c)
  target_link_libraries(${tool} PRIVATE flashmsa)
endforeach()
