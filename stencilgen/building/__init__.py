"""Joins stencils and plans to their compiled code: found in memory, found in the cache, or built."""
