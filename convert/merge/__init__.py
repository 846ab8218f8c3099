"""Adapters merged into their base models."""
