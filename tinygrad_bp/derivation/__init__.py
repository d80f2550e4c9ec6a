"""A loss's backprop, written out as formulas and as code.

`forward_pass` reads the tape, `backprop` records backward's own walk and has `tidying` simplify
it, `equation_list` cuts that into named lines, and `notation` writes each.
"""
