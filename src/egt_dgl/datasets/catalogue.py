"""The paper's eleven data sets: where each lives, how it is read, and what a correct copy holds."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.download import download
from egt_dgl.datasets.edges import tidy
from egt_dgl.datasets.formats.gin import read_gin
from egt_dgl.datasets.formats.npz import read_graphsaint, read_npz
from egt_dgl.datasets.formats.planetoid import PARTS, read_planetoid
from egt_dgl.datasets.formats.tu import read_tu
from egt_dgl.datasets.generated import GENERATED
from egt_dgl.errors import InputError, MissingData, match_name

BUNDLE = Path(__file__).parent / "bundle"
GIN_URL = "https://raw.githubusercontent.com/weihua916/powerful-gnns/master/dataset.zip"
PLANETOID_URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
BENCHMARK_URL = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz"
FLICKR_URL = "https://data.dgl.ai/dataset/flickr.zip"


def data_folder() -> Path:
    """EGT_DATA; else `data/` in a checkout; else the user's cache folder."""
    if os.environ.get("EGT_DATA"):
        return Path(os.environ["EGT_DATA"]).expanduser()
    checkout = Path(__file__).parents[3]
    return checkout / "data" if (checkout / "setup.cfg").exists() else platformdirs.user_cache_path("egt_dgl")


@dataclass(frozen=True)
class Entry:
    """`read` takes `folder`, which lies under the data folder and holds `first` once the set is there."""

    name: str
    task: str
    folder: str | Path
    first: str
    read: Callable[[Path], Dataset]
    counts: tuple[int, ...] | None  # graphs, nodes, edges, features, classes
    urls: Mapping[str, str]
    member: str | None = None

    @property
    def path(self) -> Path:
        return data_folder() / self.folder

    @property
    def state(self) -> str:
        return "bundled" if not self.urls else "present" if (self.path / self.first).exists() else "missing"

    def load(self) -> Dataset:
        try:
            if self.state != "missing":
                return self._checked(self.path)
            return download(self.urls, self.member, self.path, self._checked, self.first)
        except (InputError, OSError) as error:
            cause = f"the download failed ({type(error).__name__})" if hasattr(error, "request") else error
            what = "it" if len(self.urls) == 1 else "them"
            if self.member is not None:
                what = f"the archive's files{self.member and ' under ' + self.member}"
            raise MissingData(
                f"{self.name}: {cause}. Get {', '.join(self.urls.values())} and put {what} in {self.path}"
            ) from error

    def _checked(self, folder: Path) -> Dataset:
        data = replace(self.read(folder), name=self.name)
        found = (
            len(data.sizes),
            data.num_nodes,
            data.edges.shape[1],
            data.features.width,
            len(data.label_names),
        )
        if self.counts not in (None, found):
            raise InputError(
                f"{folder / self.first} holds {found} graphs, nodes, edges, features and classes, not {self.counts}"
            )
        return data


def _gin(name: str, *counts: int) -> Entry:
    def read(folder: Path) -> Dataset:
        return tidy(read_gin(folder / f"{name}.txt"))

    urls = {"dataset.zip": GIN_URL}
    return Entry(name, "graph", f"gin/{name}", f"{name}.txt", read, counts, urls, f"dataset/{name}/")


def _benchmark(name: str, file: str, *counts: int) -> Entry:
    urls = {file: f"{BENCHMARK_URL}/{file}"}
    return Entry(name, "node", "gnn-benchmark", file, lambda path: tidy(read_npz(path / file)), (1, *counts), urls)


def _mutag(folder: Path) -> Dataset:
    # The paper's copy has no bond labels.
    return tidy(replace(read_tu(folder / "MUTAG"), edge_features=None))


def _cora(folder: Path) -> Dataset:
    return tidy(read_npz(folder / "cora.npz"))


def _pubmed(folder: Path) -> Dataset:
    return tidy(read_planetoid(folder / "ind.pubmed"))


def _flickr(folder: Path) -> Dataset:
    return tidy(read_graphsaint(folder))


_PUBMED_URLS = {f"ind.pubmed.{part}": f"{PLANETOID_URL}/ind.pubmed.{part}" for part in PARTS}
_ENTRIES = [
    Entry("MUTAG", "graph", BUNDLE, "MUTAG", _mutag, (188, 3_371, 7_442, 7, 2), {}),
    _gin("PTC", 344, 8_792, 17_862, 19, 2),
    _gin("PROTEINS", 1_113, 43_471, 162_088, 3, 2),
    _gin("NCI1", 4_110, 122_747, 265_506, 37, 2),
    Entry("Pubmed", "node", "planetoid", "ind.pubmed.graph", _pubmed, (1, 19_717, 88_651, 500, 3), _PUBMED_URLS),
    Entry("Cora", "node", BUNDLE, "cora.npz", _cora, (1, 2_708, 10_556, 1_433, 7), {}),
    _benchmark("CS", "ms_academic_cs.npz", 18_333, 163_788, 6_805, 15),
    _benchmark("Physics", "ms_academic_phy.npz", 34_493, 495_924, 8_415, 5),
    _benchmark("Computer", "amazon_electronics_computers.npz", 13_752, 491_722, 767, 10),
    _benchmark("Photo", "amazon_electronics_photo.npz", 7_650, 238_163, 745, 8),
    Entry(
        "Flickr",
        "node",
        "flickr",
        "adj_full.npz",
        _flickr,
        (1, 89_250, 899_756, 500, 7),
        {"flickr.zip": FLICKR_URL},
        "",
    ),
]
CATALOGUE = {entry.name: entry for entry in _ENTRIES}


def load_dataset(name: str) -> Dataset:
    """One of the paper's sets or OGB's, by name in any letter case; downloaded if it is not in the data folder."""
    if name.lower().startswith("ogb"):
        from egt_dgl.datasets.ogb import ogb_entry

        return ogb_entry(name).load()
    name = match_name("data set", name, [*CATALOGUE, *GENERATED])
    return CATALOGUE[name].load() if name in CATALOGUE else GENERATED[name]()
