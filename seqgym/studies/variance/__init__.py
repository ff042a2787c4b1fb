"""`seqgym variance`: gradient estimates, against exact gradients where there are any."""
