"""Schedules for the tests, each built from a library's `lr_scheduler` and an optimiser."""

SCHEDULES = {
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "step": lambda s, o: s.StepLR(o, 3),
    "multi-step": lambda s, o: s.MultiStepLR(o, [0, 7, 2, 7], 0.5),
    "linear": lambda s, o: s.LinearLR(o),
    "linear to zero": lambda s, o: s.LinearLR(o, 1.0, 0.0, 10),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 6, 0.01),
    "lambda": lambda s, o: s.LambdaLR(o, lambda epoch: 0.5 * 0.9**epoch / (1 + epoch // 4)),
    "warm-up": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, 1, 4), s.CosineAnnealingLR(o, 10), s.LinearLR(o, 0.5)], [4, 12]
    ),
}

# For an optimiser with two groups.
GROUP_SCHEDULES = SCHEDULES | {
    "lambdas": lambda s, o: s.LambdaLR(o, [lambda epoch: 0.9**epoch, lambda epoch: 0.5]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=1, min_lr=[0.01, 0.02]),
}
