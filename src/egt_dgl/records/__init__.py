"""This package stores the records of finished runs, and the model versions on which their validity depends."""
