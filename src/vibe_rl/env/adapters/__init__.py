"""Other libraries' JAX environments, presented under our contract."""
