"""Measures the signal that a CycleGAN hides in its generated maps (Chu et al. 2017)."""
