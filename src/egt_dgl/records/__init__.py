"""The records of finished runs, and the versions of the models on which their validity depends."""
