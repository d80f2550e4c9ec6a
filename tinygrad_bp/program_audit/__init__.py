"""Auditing a script or a notebook as it is.

In reading order:

    launch             starts a process for the program, and gives an `outcome`
    child              is that process
    source             reads a script or a notebook
    instrument         rewrites it so that its loops and values report to a `recorder`
    watcher            follows the loops as they run, with their `side_effects` turned off
    training_loop      tells whether a loop trains, and replays its body as a step
    loss_search        finds the loss to judge the step by: its own, or one of the `usual_losses`
    unapplied_updates  is for a program in which no loop trains
"""
