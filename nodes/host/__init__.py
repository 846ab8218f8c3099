"""All that speaks to ComfyUI itself: its folders, loaders, memory manager and page."""
