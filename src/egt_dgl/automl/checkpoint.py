"""A saved model is a folder with model.json, which describes it and names its safetensors file."""

import hashlib
import json
import re
from contextlib import ExitStack
from pathlib import Path

import safetensors.torch
from pydantic import ValidationError
from torch import Tensor

from egt_dgl.automl.metadata import ModelMetadata
from egt_dgl.compat.models import upgrade_model
from egt_dgl.datasets.io.files import reading
from egt_dgl.errors import InputError
from egt_dgl.settings import explain
from egt_dgl.utils.files import lock_on, replacing, write_text

FORMAT = 3
BESIDE = {"split": "csv", "report": "html"}


def check_free(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that a model cannot be saved to, or that holds one which is not to be replaced."""
    blocker = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not blocker.is_dir():
        raise InputError(f"{blocker} is a file, but a model is saved as a folder")
    if (folder / "model.json").exists() and not overwrite:
        raise InputError(f"{folder} already holds a model; choose another folder, or pass --force (overwrite=True)")


def holds_finished_model(folder: Path) -> bool:
    """Say whether the folder holds a finished model. One that cannot be read counts too, as it may yet be mended."""
    try:
        return not read_metadata(folder)[0].interrupted
    except InputError:
        return (folder / "model.json").exists()


def save(
    folder: Path, metadata: ModelMetadata, weights: dict[str, Tensor], overwrite: bool, **beside: str
) -> dict[str, Path]:
    """Save a model, with the texts of the files in `BESIDE`, and return those paths. Saves to a folder take turns."""
    with lock_on(folder):
        check_free(folder, overwrite)
        if metadata.interrupted and holds_finished_model(folder):
            raise InputError(f"{folder} holds a finished model, which an interrupted one never replaces")
        return _write(folder, metadata, weights, beside)


def _write(
    folder: Path, metadata: ModelMetadata, weights: dict[str, Tensor], beside: dict[str, str]
) -> dict[str, Path]:
    """Write the weights under a new name and model.json after them, so that the folder always holds a whole model."""
    content = safetensors.torch.save({key: x.detach().cpu().contiguous() for key, x in weights.items()})
    name, older = _name(content), list(folder.glob("weights-????????????.safetensors"))
    earlier, described = files_beside(folder), json.loads(json.dumps(metadata.model_dump(by_alias=True)))
    kept = dict(earlier) if (folder / name).exists() else {}  # the same model, saved again
    with replacing(folder / name) as scratch:
        scratch.write_bytes(content)
    with ExitStack() as afterwards:
        for key, text in beside.items():
            kept[key] = folder / f"{key}.{BESIDE[key]}"
            if kept[key].exists() and kept[key] != earlier.get(key):  # the user's own file
                kept[key] = kept[key].with_stem(Path(name).stem.replace("weights", key))
            afterwards.enter_context(replacing(kept[key])).write_bytes(text.encode())
        files = {"weights": name, **{key: path.name for key, path in kept.items()}}
        stored = {"format": FORMAT, "checksum": _checksum(files | described), **files, **described}
        write_text(folder / "model.json", json.dumps(stored, indent=1))
    for path in {*older, *earlier.values()} - {folder / name, *kept.values()}:
        path.unlink(missing_ok=True)
    return kept


def files_beside(folder: Path) -> dict[str, Path]:
    """Return the paths of the split and the report that belong to the model now in the folder."""
    try:
        names = dict(json.loads((folder / "model.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    patterns = {key: rf"{key}(-[0-9a-f]{{12}})?\.{suffix}" for key, suffix in BESIDE.items()}
    return {key: folder / names[key] for key, pattern in patterns.items() if re.fullmatch(pattern, str(names.get(key)))}


def read_metadata(folder: Path) -> tuple[ModelMetadata, Path]:
    """Read and check model.json, and return it with the path of the weights."""
    path = folder / "model.json"
    with reading(path):
        content = upgrade_model(stored := json.loads(path.read_bytes()))
        if content["format"] != FORMAT:
            raise InputError(
                f"{path}: has format {content['format']}, but this egt_dgl reads format {FORMAT}; upgrade it"
            )
        try:
            metadata = ModelMetadata(**content)
        except ValidationError as error:
            raise InputError(f"{path}: {explain(error)}") from None
        if stored["format"] == FORMAT and stored["checksum"] != _checksum(stored):
            raise InputError(f"{path}: was edited or is damaged; its contents do not match their checksum")
        return metadata, folder / Path(content["weights"]).name


def load(folder: Path) -> tuple[ModelMetadata, dict[str, Tensor]]:
    """Read and check a model's description and its tensors."""
    metadata, path = read_metadata(folder)
    try:
        weights = path.read_bytes()
    except OSError:  # perhaps a save has just replaced the model
        with lock_on(folder):
            metadata, path = read_metadata(folder)
            with reading(path):
                weights = path.read_bytes()
    if _name(weights) != path.name:
        raise InputError(f"{path}: is damaged; its contents do not match the checksum in its name")
    with reading(path):
        tensors = safetensors.torch.load(weights)
        check_finite(tensors)
    return metadata, tensors


def check_finite(tensors: dict[str, Tensor]) -> None:
    """Refuse tensors that hold an infinity or a NaN."""
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise ValueError(f"{name} holds a number that is not finite")


def _checksum(content: dict[str, object]) -> str:
    """Hash the content of model.json, as an edit could change the predictions without any error."""
    checked = {key: value for key, value in content.items() if key not in ("format", "checksum")}
    return hashlib.sha256(json.dumps(checked, sort_keys=True).encode()).hexdigest()[:12]


def _name(weights: bytes) -> str:
    return f"weights-{hashlib.sha256(weights).hexdigest()[:12]}.safetensors"
