"""What a forecast adds to a table: its order in time, inputs from earlier rows, and trends."""
