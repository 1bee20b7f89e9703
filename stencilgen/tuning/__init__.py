"""Searches for faster schedules by timing them, and keeps what it finds."""
