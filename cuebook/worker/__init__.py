"""A worker's life around its shift: preflight, health, upkeep and stop."""
