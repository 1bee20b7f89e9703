"""Fields that MPI ranks share, and the steps that keep their halos current.

| To see                              | Read                                                  |
| What users hold                     | `grid.py`, `grid_field.py`                            |
| Which rank has a point              | `decomposition.py`, `layouts.py`                      |
| A rank's share of a step            | `shares.py`, and from there `reads.py`                |
| One call or operation, with no plan | `fields.py`, `arithmetic.py`, `stepwise.py`           |
| A program                           | `segments.py`, `exchanges.py`, `prefetching.py`       |
| What the ranks must agree on        | `steering.py`, `communicator.py`                      |
| Tuning                              | `rehearsals.py`                                       |
| A save                              | `saves.py`                                            |
"""
