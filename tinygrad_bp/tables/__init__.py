"""From a table as it was saved to a trained predictor, its file and its report."""
