"""Accuracies from other papers, in percent, to hold ours against."""

ON_GRAPHS = {  # MUTAG, PTC, PROTEINS, NCI1
    "GIN's own paper (gin rule, 10 folds)": (89.4, 64.6, 76.2, 82.7),
    "GIN with a true test set (Errica et al. 2020)": (None, None, 73.3, 80.0),
    "WL kernel with a true test set (Morris et al. 2020)": (None, None, 72.6, 84.2),
}

# Under 60/20/20 splits. Cora and Pubmed: He et al. 2021, with class-balanced training sets. The rest: Luo et al. 2024.
BEST_ON_NODES = {
    "Pubmed": 88.5,
    "Cora": 88.6,
    "CS": 96.38,
    "Physics": 97.46,
    "Computer": 94.09,
    "Photo": 96.78,
}
