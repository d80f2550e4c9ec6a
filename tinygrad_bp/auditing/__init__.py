"""Finding the mistake in backprop that was written by hand.

In reading order:

    audit           the entry point, which gives a `report`
    subject         runs the user's code on copies of their network, whose numbers lie in `slots`;
                    a program's `variables` can be one, with `stand_ins` for its `data_sets`
    discovery       finds the weights, with `gradient_matching`, and with `roles` and `naming` for
                    what never changes
    probe           measures the true gradient and the user's at one point
    agreement       compares the two
    verdicts        judges each weight by that, tries the `mistakes`, and checks the `optimiser`
    mistake_tape    plants a mistake in the backward pass of a tape
    tape_structure  finds the layers on that tape
    capture         gets the tape; if Tensors cannot pass, by `cloning` the code to run on `scalars`
"""
