"""Fields that MPI ranks share, and the steps that keep their halos current."""
