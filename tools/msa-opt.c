#include "flashmsa-c/Tools.h"

int main(int argc, char **argv) { return flashmsaOptMain(argc, argv); }
