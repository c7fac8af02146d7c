"""The last step of reading applies the encoders, and joins the tables by their ids into a data set."""
