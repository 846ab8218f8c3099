"""ComfyUI nodes: a schema, a library call, outputs. Only this layer imports ComfyUI."""
