"""LoRA adapters: what their tensors mean, and where they lie in a base model."""
