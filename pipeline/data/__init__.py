"""The sources of a study: loading, splits, the audit and matching."""
