"""Weightsmith."""
