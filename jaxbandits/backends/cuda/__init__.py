"""Run a JAX function of one run as a CUDA kernel, one thread or one warp a run.

`program` lowers the function to StableHLO, `translator` writes that as CUDA C, `nvrtc` compiles
it, and `threads` launches it from inside the XLA program.
"""
