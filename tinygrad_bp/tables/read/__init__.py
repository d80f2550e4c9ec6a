"""Reading a table as it was saved: its cells, its header, and what each column holds."""
