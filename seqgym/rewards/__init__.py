"""What an episode is paid: a metric, a user's function, or a weighted sum of them."""
