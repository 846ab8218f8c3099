"""An image and a prompt to an alpha matte."""
