"""From a recipe to a checked plan, which can be described or run."""
