"""The strong, cheap methods that `train` tries beside a network, and blends with it. `method.py` says what one is.

scikit-learn fits them, and is imported late. What they learn is kept as plain arrays, so predicting needs no pickle.
"""
