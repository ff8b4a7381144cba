"""Whole models, each written once as `f(xp, weights, ...)`, in the way that a user would."""
