"""This module lists the scores of other papers, in percent, and the source of each."""

SOURCES = {
    "The paper": '"Activation Function Matters in Graph Transformers", Tables 2, 4 and 5, '
    "<https://openreview.net/forum?id=YIIYhSqf1L>",
    "Xu et al. 2019": '"How Powerful are Graph Neural Networks?", <https://arxiv.org/abs/1810.00826>',
    "Errica et al. 2020": '"A Fair Comparison of Graph Neural Networks for Graph Classification", '
    "<https://arxiv.org/abs/1912.09893>",
    "Morris et al. 2020": '"TUDataset: A collection of benchmark datasets for learning with graphs", '
    "<https://arxiv.org/abs/2007.08663>",
    "He et al. 2021": '"BernNet: Learning Arbitrary Graph Spectral Filters via Bernstein Approximation", '
    "<https://arxiv.org/abs/2106.10994>. Its training sets are class-balanced",
    "Deng et al. 2024": '"Polynormer: Polynomial-Expressive Graph Transformer in Linear Time", '
    "<https://arxiv.org/abs/2403.01232>",
    "Luo et al. 2024": '"Classic GNNs are Strong Baselines: Reassessing GNNs for Node Classification", '
    "<https://arxiv.org/abs/2406.08993>",
}

GINS_OWN = {"MUTAG": 89.4, "PTC": 64.6, "PROTEINS": 76.2, "NCI1": 82.7}
ON_GRAPHS = {
    "GIN by the gin rule, on 10 folds (Xu et al. 2019)": GINS_OWN,
    "GIN with a true test set (Errica et al. 2020)": {"PROTEINS": 73.3, "NCI1": 80.0},
    "WL kernel with a true test set (Morris et al. 2020)": {"PROTEINS": 72.6, "NCI1": 84.2},
}

BEST_ON_NODES = {  # tuned models, on their authors' 60/20/20 splits
    "Pubmed": (88.5, "He et al. 2021"),
    "Cora": (88.6, "He et al. 2021"),
    "CS": (96.38, "Luo et al. 2024"),
    "Physics": (97.46, "Luo et al. 2024"),
    "Computer": (94.09, "Luo et al. 2024"),
    "Photo": (96.78, "Luo et al. 2024"),
}

LEADERS = {  # on the very splits that the study `leaderboard` takes: the figure, the model and the source
    "tolokers": (85.91, "Polynormer", "Deng et al. 2024"),
    "minesweeper": (97.86, "GCN", "Luo et al. 2024"),
    "Computer": (BEST_ON_NODES["Computer"][0], "GAT", "Luo et al. 2024"),
    "Photo": (BEST_ON_NODES["Photo"][0], "GraphSAGE", "Luo et al. 2024"),
}
