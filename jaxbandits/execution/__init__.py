"""Run a simulation in tiles, on threads and devices, to a labelled dataset."""
