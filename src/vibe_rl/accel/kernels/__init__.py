"""Native CPU kernels behind `jax.ffi`. They know networks and optimisers, and no algorithm."""
