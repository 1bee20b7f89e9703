"""Runs a program's function in Python, and each captured stretch of it as a plan."""
