"""One program for each system, which sends its jobs or works them.

The variable BENCH holds its orders as JSON. Those of the peers run without Cuebook installed.
"""
