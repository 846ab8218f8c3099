"""Reading, resizing and naming images, with their colour profiles."""
