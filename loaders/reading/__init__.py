"""Bytes and JSON from files, and what is said when they cannot be read."""
