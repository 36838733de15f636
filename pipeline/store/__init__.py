"""The schema of results.duckdb, and all reads and writes. No other package imports duckdb."""
