"""Gradient-based analysis of a model: saliency, Grad-CAM, attacks and CycleGAN probes."""
