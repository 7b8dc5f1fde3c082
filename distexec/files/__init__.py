"""Reads and writes the user's files.

Paths come in, and NumPy arrays or checked JSON fields come out. The header of a .npy, .npz or .safetensors file is
checked against the file's size before anything is allocated, and a rank can read or write just its own region of an
array. HDF5, NetCDF and Zarr are read likewise, by their own libraries. A table is decoded to text and sorted into
headings, comments and rows. Its delimiter and decimal mark are inferred from the rows, and then its cells are parsed. A
file that is damaged, or that could mean two things, raises a UsageError that names the place.

In the other direction, results, cache entries and a checkpoint's state come in, and files come out. Each is written to
a temporary file that replaces the earlier one once it is complete, so a killed job loses nothing that was there. A
checkpoint's log is only appended to.
"""
