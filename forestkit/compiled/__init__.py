"""All that touches numba and LLVM, so that the kernels elsewhere read as plain Python."""
