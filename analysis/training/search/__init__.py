"""What a parallel layout costs, and the search for the fastest."""
