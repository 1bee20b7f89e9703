"""A captured program to its launch plan: what is fused, what is dropped, where arrays lie, what waits for what."""
