flashmsa_library(FlashMSAPipelines
  Registration.cpp
  UpstreamRegistration.cpp
  LINK
  FlashMSADialect
  FlashMSASupport)
