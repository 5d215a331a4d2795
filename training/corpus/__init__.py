"""Records a list of real programs on seeded inputs, as training data for this hardware."""
