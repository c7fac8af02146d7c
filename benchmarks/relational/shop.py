"""A generated shop of any size, in which customers buy at their own pace until they leave."""

import numpy as np
import pandas as pd

_START, _DAYS, _ORDERS_EACH = pd.Timestamp("2023-01-01"), 720, 100


def shop(orders: int, seed: int = 0) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Return the tables, and targets that ask on six dates whether a customer orders nothing in the next 30 days."""
    rng, size = np.random.default_rng(seed), orders // _ORDERS_EACH
    joined, is_business = rng.uniform(0, _DAYS - 200, size), rng.random(size) < 0.3
    stay = np.minimum(rng.exponential(np.where(is_business, 1500, 600)), _DAYS - joined)
    pace = rng.lognormal(0, 1, size) * stay
    buyers = rng.choice(size, orders, p=pace / pace.sum())
    days = joined[buyers] + rng.random(orders) * stay[buyers]
    prices, products = rng.lognormal(3, 1, 1000).round(2), (1000 * rng.random(orders) ** 2).astype(int)
    quantities = rng.geometric(0.5, orders)

    def dates(days: np.ndarray) -> pd.DatetimeIndex:
        return _START + pd.to_timedelta((days * 86_400).astype(np.int64), "s")

    kinds = np.where(is_business, "business", "private")
    tables = {
        "customers": pd.DataFrame({"customer_id": range(size), "joined": dates(joined), "kind": kinds}),
        "products": pd.DataFrame({"product_id": range(1000), "price": prices, "aisle": rng.choice([*"abcdef"], 1000)}),
        "orders": pd.DataFrame({"customer_id": buyers, "product_id": products, "date": dates(days)}).assign(
            quantity=quantities, amount=(quantities * prices[products]).round(2)
        ),
    }
    targets = []
    for day in range(_DAYS - 180, _DAYS, 30):
        is_quiet = np.bincount(buyers[(days >= day) & (days < day + 30)], minlength=size) == 0
        date = _START + pd.Timedelta(days=day)
        targets.append(pd.DataFrame({"customer_id": range(size), "date": date, "churn": is_quiet.astype(int)}))
    return tables, pd.concat(targets, ignore_index=True)
