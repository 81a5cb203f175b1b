"""How a batch of runs is laid out, fused and launched on each kind of device."""
