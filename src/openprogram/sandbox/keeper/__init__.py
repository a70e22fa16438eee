"""The program that stands between the host and one process tree.

It runs as the top-level package `keeper`, and every start waits for it. So it imports little, and nothing else of ours.
"""
