"""ComfyUI nodes: a schema, a library call, outputs. Only this layer imports ComfyUI.

A node imports the heavy parts of the library when it runs, so that ComfyUI starts without them.
"""
