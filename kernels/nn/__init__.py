"""The layers in which networks spend their time."""
