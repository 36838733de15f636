"""Where work runs: worker processes, devices, Dask clusters and weight downloads."""
