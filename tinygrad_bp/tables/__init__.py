"""From a table as it was saved to a trained predictor, its file and its report.

Each part imports only from those above it:

    text     users' text, made safe to show and to compare
    read     a file's cells, its header, and each column as numbers or labels
    prepare  the targets, the inputs and their encoding; composite scores
    select   the choice of a network and its trainer, on plain arrays
    model    the predictor, its scores and its file
    report   a run's page and folder, and tables of results
    export   a predictor as ONNX, a workbook or equations
    search   a cross-validated search over settings
"""
