"""The report scores a predictor on held-out data, and words the result for the terminal and for a page."""
