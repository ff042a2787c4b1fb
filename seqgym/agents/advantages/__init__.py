"""From rewards to each token's advantage: credit schemes, baselines and critics."""
