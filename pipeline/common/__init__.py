"""Errors, console output, paths, validation and the cache. Imports no other layer."""
