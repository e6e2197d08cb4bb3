flashmsa_library(FlashMSACAPI Compiler.cpp LINK FlashMSACompiler)
