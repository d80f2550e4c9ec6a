"""From a table to a network's numbers: its targets, its inputs and their encoding."""
