"""Finding the mistake in backprop that was written by hand.

In reading order:

    audit     the entry point, which gives a `report`
    subject   runs the user's code on copies of their network, whose numbers lie in `slots`
    probe     measures the true gradient and the user's at one point
    verdicts  compares the two, and tries each of the `mistakes` on a difference
    replay    plants a mistake in the backward pass of a tape
    capture   gets that tape; if Tensors cannot pass, from a `twin` of the code, on `scalars`
"""
