"""From a paid order to an active line."""
