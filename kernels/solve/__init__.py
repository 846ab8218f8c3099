"""The linear system behind an alpha matte."""
