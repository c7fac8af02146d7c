"""Run records written by hand."""

from egt_dgl.records.runs import IDENTITY, id_of


def record(dataset, model, seed, fold, settings, curves, **facts):
    """As release 0.1.0 would have written it. The curves go on to the run's end with epochs that no rule chooses."""
    run = {"dataset": dataset, "model": model, "seed": seed, "fold": fold, "settings": settings}
    same = dict.fromkeys(("backend", "device", "data", "code", "finished", "commit", "hardware"), "x")
    rest = {"format": 1, "maths": 1, "metric": "accuracy", "seconds": 1, "cpu_seconds": 1, "versions": {}}
    found = {**run, **same, **rest, **facts}
    epochs = min(settings.get("epochs", 100), settings.get("patience", 10**6) + 1)
    worst = 10**6 if found["metric"] == "rmse" else 0
    last = {"loss": 1, "train": curves["train"][-1], "validation": worst, "validation_loss": 9, "test": worst}
    whole = {key: [*curves.get(key, ()), *[value] * epochs][:epochs] for key, value in last.items()}
    return {**found, "curves": whole, "id": id_of({key: found[key] for key in IDENTITY})}
