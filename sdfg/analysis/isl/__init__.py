"""The questions that isl answers: systems of constraints, and dependences."""
