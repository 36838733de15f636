"""Pretrained detectors: gengap scores images with them and never trains them."""
