"""Networks, action distributions, normalisers and the optimiser that the algorithms share."""
