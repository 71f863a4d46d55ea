"""Values in parts, and where they live: in memory, on disk, or on a Dask cluster."""
