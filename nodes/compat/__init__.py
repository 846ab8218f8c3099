"""Stand-ins for other packs' nodes."""
