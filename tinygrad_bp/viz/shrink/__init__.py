"""Ways to make a graph small enough to read. Each takes a list of Steps and gives a shorter one."""
