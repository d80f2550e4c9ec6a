"""The wider NumPy coverage, composed from the primitives. Importing it registers each call."""
