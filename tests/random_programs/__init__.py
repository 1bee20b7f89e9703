"""Random model steps, and a check of each program against its undecorated self. See `__main__`."""
