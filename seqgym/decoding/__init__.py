"""The policy that a model defines, one sampling loop and one beam search."""
