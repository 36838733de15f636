"""gengap's detector for full-size images. docs/scout.md describes it."""
