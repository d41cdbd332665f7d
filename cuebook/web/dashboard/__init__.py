"""The dashboard: pages rendered on the server, over the functions that the command line calls.

Every page is one step below the root and every link is relative, so it works under any prefix.
"""
