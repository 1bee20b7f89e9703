"""What runs at each call: argument checks and launchers."""
