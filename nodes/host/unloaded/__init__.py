"""What ComfyUI would make of checkpoints, asked on the meta device before anything is loaded."""
