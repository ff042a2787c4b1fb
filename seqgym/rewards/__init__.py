"""What an episode is paid: a metric, a user's function, a model, or a weighted sum of them."""
