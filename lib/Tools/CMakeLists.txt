flashmsa_library(FlashMSATools Opt.cpp LINK FlashMSAPipelines)
