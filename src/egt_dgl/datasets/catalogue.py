"""List the named data sets: where each is stored, how it is read, and what a correct copy holds."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.download import download
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.generated import GENERATED
from egt_dgl.datasets.io.formats import ogb
from egt_dgl.datasets.io.formats.npz import read_graphsaint
from egt_dgl.datasets.io.formats.planetoid import PARTS
from egt_dgl.datasets.io.options import ReadOptions
from egt_dgl.datasets.io.registry import open_dataset
from egt_dgl.datasets.io.split_files import read_split_archive
from egt_dgl.datasets.pyg_sets import read_peptides, read_zinc
from egt_dgl.errors import InputError, MissingData, TooLarge, match_name

BUNDLE = Path(__file__).parent / "bundle"
GIN_URL = "https://raw.githubusercontent.com/weihua916/powerful-gnns/master/dataset.zip"
PLANETOID_URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
BENCHMARK_URL = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz"
FLICKR_URL = "https://data.dgl.ai/dataset/flickr.zip"
HETEROPHILOUS_URL = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data"
SPLITS_URL = "https://github.com/cornell-zhang/Polynormer/raw/fc8c276c9c5dfbd616d83f65338a3392188a5e08/data"


def data_folder() -> Path:
    """Return the folder that EGT_DATA names, or else `data/` in a checkout, or else the user's cache folder."""
    if os.environ.get("EGT_DATA"):
        return Path(os.environ["EGT_DATA"]).expanduser()
    checkout = Path(__file__).parents[3]
    return checkout / "data" if (checkout / "setup.cfg").exists() else platformdirs.user_cache_path("egt_dgl")


def _read(path: Path) -> Dataset:
    return coalesce(open_dataset(path, ReadOptions()))


@dataclass(frozen=True)
class Entry:
    """An entry describes one named data set.

    Attributes:
        name: The name of the data set.
        task: The name of its task.
        folder: Its folder under the data folder.
        first: The file in that folder whose presence shows that the set is there.
        counts: What a correct copy holds.
        urls: The address of each file to download. Without any, the set is bundled or `read` downloads it.
        member: If the download is a zip archive, its folder that holds the files.
        read: The function that reads the set, given the path of `first`.
    """

    name: str
    task: str
    folder: str | Path
    first: str
    counts: tuple[int, ...] | None  # The numbers of graphs, nodes, edges, features and classes, or the first few.
    urls: Mapping[str, str]
    member: str | None = None
    read: Callable[[Path], Dataset] = _read

    @property
    def path(self) -> Path:
        """The folder in which the set is stored."""
        return data_folder() / self.folder

    @property
    def state(self) -> str:
        """Whether the set is "bundled", "present" or "missing"."""
        return "bundled" if self.folder == BUNDLE else "present" if (self.path / self.first).exists() else "missing"

    def load(self) -> Dataset:
        """Read the data set, and download it first if it is missing."""
        try:
            if self.state != "missing":
                return self._checked(self.path)
            return download(self.urls, self.member, self.path, self._checked, self.first)
        except TooLarge:
            raise
        except (InputError, OSError) as error:
            raise MissingData(f"{self.name}: {error}. {self._advice()}") from error

    def _advice(self) -> str:
        if not self.urls and self.folder != BUNDLE:
            return f"Put the raw files that PyG downloads for this set in {(self.path / self.first).parent}"
        what = "it" if len(self.urls) == 1 else "them"
        if self.member is not None:
            what = f"the archive's files{self.member and ' under ' + self.member}"
        return f"Get {', '.join(self.urls.values())} and put {what} in {self.path}"

    def _checked(self, folder: Path) -> Dataset:
        data = replace(self.read(folder / self.first), name=self.name)
        found = len(data.sizes), data.num_nodes, data.edges.shape[1], data.features.width, len(data.label_names)
        if self.counts and self.counts != found[: len(self.counts)]:
            raise InputError(
                f"{folder / self.first} holds {found} graphs, nodes, edges, features and classes, not {self.counts}"
            )
        return data


def _gin(name: str, *counts: int) -> Entry:
    return Entry(name, "graph", f"gin/{name}", f"{name}.txt", counts, {"dataset.zip": GIN_URL}, f"dataset/{name}/")


def _benchmark(name: str, file: str, *counts: int) -> Entry:
    return Entry(name, "node", "gnn-benchmark", file, (1, *counts), {file: f"{BENCHMARK_URL}/{file}"})


def _heterophilous(name: str, *counts: int) -> Entry:
    file = f"{name.replace('-', '_')}.npz"
    return Entry(name, "node", "heterophilous", file, (1, *counts), {file: f"{HETEROPHILOUS_URL}/{file}"})


def _planetoid(name: str) -> Entry:
    stem = f"ind.{name.lower()}"
    urls = {f"{stem}.{part}": f"{PLANETOID_URL}/{stem}.{part}" for part in PARTS}
    return Entry(name, "node", "planetoid", f"{stem}.graph", (1, *_PLANETOID[name]), urls)


def _ogb(name: str) -> Entry:
    about = ogb.describe(name)
    name, urls, member = str(about.name), {"download.zip": about["url"]}, f"{about['download_name']}/"
    task, folder = "graph" if name.startswith("ogbg") else "node", f"ogb/{name.replace('-', '_')}"
    entry = Entry(name, task, folder, "raw/edge.csv.gz", None, urls, member)
    return replace(entry, read=lambda path: coalesce(ogb.read_ogb(path.parents[1], task, about)))


def _peptides(name: str) -> Entry:
    return Entry(name, "graph", "pyg/LRGB", f"{name.lower()}/raw/train.pt", (15_535,), {}, read=read_peptides)


def _mutag(folder: Path) -> Dataset:
    return (data := _read(folder)).with_edges(data.edges)  # The paper's copy has no bond labels.


def _flickr(path: Path) -> Dataset:
    return coalesce(read_graphsaint(path.parent))


_PLANETOID = {"Pubmed": (19_717, 88_651, 500, 3), "Cora": (2_708, 10_556, 1_433, 7)}
_FLICKR = (89_250, 899_756, 500, 7)
_ENTRIES = [
    Entry("MUTAG", "graph", BUNDLE, "MUTAG", (188, 3_371, 7_442, 7, 2), {}, read=_mutag),
    _gin("PTC", 344, 8_792, 17_862, 19, 2),
    _gin("PROTEINS", 1_113, 43_471, 162_088, 3, 2),
    _gin("NCI1", 4_110, 122_747, 265_506, 37, 2),
    _planetoid("Pubmed"),
    Entry("Cora", "node", BUNDLE, "cora.npz", (1, *_PLANETOID["Cora"]), {}),
    _benchmark("CS", "ms_academic_cs.npz", 18_333, 163_788, 6_805, 15),
    _benchmark("Physics", "ms_academic_phy.npz", 34_493, 495_924, 8_415, 5),
    _benchmark("Computer", "amazon_electronics_computers.npz", 13_752, 491_722, 767, 10),
    _benchmark("Photo", "amazon_electronics_photo.npz", 7_650, 238_163, 745, 8),
    Entry("Flickr", "node", "flickr", "adj_full.npz", (1, *_FLICKR), {"flickr.zip": FLICKR_URL}, "", _flickr),
]
CATALOGUE = {entry.name: entry for entry in _ENTRIES}
"""The paper's eleven data sets."""

_HETEROPHILOUS = [
    _heterophilous("minesweeper", 10_000, 78_804, 7, 2),
    _heterophilous("tolokers", 11_758, 1_038_000, 10, 2),
    _heterophilous("questions", 48_921, 307_080, 301, 2),
    _heterophilous("roman-empire", 22_662, 65_854, 300, 18),
    _heterophilous("amazon-ratings", 24_492, 186_100, 300, 5),
]
_FROM_PYG = [
    Entry("ZINC", "graph", "pyg/ZINC", "raw/train.pickle", (12_000,), {}, read=read_zinc),
    _peptides("Peptides-func"),
    _peptides("Peptides-struct"),
]
NAMED = CATALOGUE | {entry.name: entry for entry in _HETEROPHILOUS + _FROM_PYG}

_SPLIT_FILES = {
    "Computer": "amazon-computer_split.npz",
    "Photo": "amazon-photo_split.npz",
    "CS": "coauthor-cs_split.npz",
    "Physics": "coauthor-physics_split.npz",
}


def proper_name(name: str) -> str:
    """Return the catalogue's spelling of a data set's name."""
    return match_name("data set", name.replace("_", "-"), [*NAMED, *GENERATED])


def load_dataset(name: str) -> Dataset:
    """Load a named data set, and download it first if it is not in the data folder.

    Args:
        name: A name that `egt data` lists, or that of one of OGB's node or graph sets, in any letter case.

    Returns:
        The data set, with its official splits if it has any.

    Raises:
        MissingData: The files are absent and cannot be downloaded, or are damaged.
    """
    if name.lower().startswith("ogb"):
        return _ogb(name).load().with_targets(plain_split=True)
    name = proper_name(name)
    return (NAMED[name].load() if name in NAMED else GENERATED[name]()).with_targets(plain_split=True)


def load_with_public_split(name: str) -> Dataset:
    """Load a named data set with the split on which its published figures were measured, if it has one."""
    name = name if name.lower().startswith("ogb") else proper_name(name)
    if name in _PLANETOID:  # from Planetoid's files, as the bundled Cora numbers its nodes otherwise
        public = ReadOptions(split="public")
        return replace(_planetoid(name), read=lambda path: coalesce(open_dataset(path, public))).load()
    data = load_dataset(name)
    if name not in _SPLIT_FILES:
        return data
    file = _SPLIT_FILES[name]
    entry = Entry(name, "node", "splits", file, None, {file: f"{SPLITS_URL}/{file}"})
    return replace(entry, read=lambda path: data.with_splits(read_split_archive(path, data))).load()
