"""Shared training code: the loop, losses, checkpoints, crop sampling and the Muon optimiser."""
