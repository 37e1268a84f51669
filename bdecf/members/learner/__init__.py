"""The Bayesian learner: two towers with Bayes-by-Backprop last layers, and a matching head."""
