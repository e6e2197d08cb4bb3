add_subdirectory(Dialect/FlashMSA/IR)
