"""The native back end: a graph becomes kernels, kernels become LLVM IR, and LLVM runs it."""
