"""Models that stay quantized inside ComfyUI, and decode each layer as it runs."""
