"""How Gymnasium spaces map to arrays, network inputs and JSON. Only `features` imports JAX."""
