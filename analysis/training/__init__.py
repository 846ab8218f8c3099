"""What training costs in a parallel layout, and which layout is fastest. Reads no weights."""
