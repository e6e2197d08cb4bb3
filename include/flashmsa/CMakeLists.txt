add_subdirectory(Conversion/FlashMSAToLinalg)
add_subdirectory(Dialect/FlashMSA/IR)
add_subdirectory(Dialect/FlashMSA/Transforms)
add_subdirectory(Host)
