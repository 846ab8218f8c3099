"""Filters on images and masks."""
