"""Whether a diffusion workflow fits: where each stage's weights lie, and what else would."""
