"""The one intermediate representation: nodes, types, typing rules, traversal and printing."""
