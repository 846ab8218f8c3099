"""What the subject is: from a prompt, or from the photo alone, to a mask."""
