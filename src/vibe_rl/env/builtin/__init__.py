"""The environments that ship with the library, all written in JAX."""
