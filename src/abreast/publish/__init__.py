"""Send finished runs to a results repository.

A run is packed with a fresh summary and reports, scanned for secrets, and added in one commit.
"""
