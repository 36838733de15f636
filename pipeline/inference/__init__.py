"""Using a model on new images: predictors, predictions and their test performance."""
