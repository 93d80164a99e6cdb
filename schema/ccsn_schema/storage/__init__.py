"""Local and remote storage, and the HDF5 and Zarr containers."""
