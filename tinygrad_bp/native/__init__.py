"""Machine code for graphs: lower, partition, lay out, allocate, emit and run."""
