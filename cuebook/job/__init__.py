"""What an actor sees: the current job, its effects and its transaction."""
