"""CPU kernels that Numba compiles and caches."""
