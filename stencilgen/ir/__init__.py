"""The one intermediate representation: nodes, types, typing rules, traversal, printing and JSON."""
