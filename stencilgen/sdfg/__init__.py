"""Scheduled kernels to DaCe graphs. This is the only folder that imports DaCe."""
