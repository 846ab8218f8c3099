"""SDMatte (Huang et al., ICCV 2025): Stable Diffusion 2 as a one-step matting network."""
