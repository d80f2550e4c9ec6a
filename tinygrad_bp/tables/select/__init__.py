"""Model selection: choosing a network and its trainer for encoded arrays."""
