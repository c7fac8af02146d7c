"""Tables, figures and verdicts, from run records alone."""
