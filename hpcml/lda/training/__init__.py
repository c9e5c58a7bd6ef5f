"""Fitting the model: the plan, the starts, the sweep and the priors."""
