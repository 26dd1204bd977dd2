"""What every program of the package does around its work. It imports JAX only when told to."""
