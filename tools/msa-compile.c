#include "flashmsa-c/Tools.h"

int main(int argc, char **argv) { return flashmsaCompileMain(argc, argv); }
