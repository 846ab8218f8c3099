"""Headers and configs to reports. Reads no weights, and never imports torch."""
