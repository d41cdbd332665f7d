"""Cuebook beside other queues, on the same servers in the same run."""
