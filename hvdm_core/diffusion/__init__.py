"""The noise schedule and the solvers that both model families share."""
