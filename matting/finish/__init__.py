"""Steps that work on any alpha: lifting, colours, framing and backgrounds."""
