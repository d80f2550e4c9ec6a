"""Auditing a script or a notebook as it is.

In reading order:

    launch         starts a process for the program, and gives an `outcome`
    child          is that process: it runs the program until a loop has been judged
    source         reads a script or a notebook
    instrument     rewrites it so that loops, losses and differences report to a `recorder`
    training_loop  tells whether a loop trains, and replays its body as a step
    loss_search    finds the loss that the step is to be judged by
"""
