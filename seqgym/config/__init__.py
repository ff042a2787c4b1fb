"""From a user's options, the recipes and any stored run to one resolved RunConfig."""
