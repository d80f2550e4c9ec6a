"""From a table as it was saved to a trained predictor, its file and its report.

Each part imports only from those above it:

    text     users' text, made safe to show and to compare
    read     from a file to a DataFrame of numbers, dates and labels, and how each was written
    prepare  the targets, the inputs and their encoding, subjects and splits; composite scores
    forecast a series' order in time, its lags and trend, and the rows that follow it
    select   the choice of a network and its trainer, on plain arrays
    model    the predictor, its scores and its file
    report   a run's page and folder, and tables of results
    export   a predictor as ONNX, a workbook or equations
    search   a cross-validated search over settings
"""
