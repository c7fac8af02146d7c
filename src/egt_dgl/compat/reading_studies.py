"""A study that an earlier release began goes on with its tables read as they were then."""

import warnings
from contextlib import suppress
from pathlib import Path

from egt_dgl.compat.fingerprints import former_fingerprints
from egt_dgl.compat.reading import former_sources
from egt_dgl.errors import InputError, warn
from egt_dgl.records.runs import read_records
from egt_dgl.studies.spec import Study


def with_stored_reading(study: Study, folder: Path, results: Path) -> Study:
    """Return the study with an earlier reading wherever that, and not today's, gives the data of its stored runs.

    Args:
        study: The study.
        folder: The folder that holds the study file.
        results: The folder that holds the study's records.
    """
    sources, records = dict(study.data), read_records(results) if study.data else []
    for name, source in study.data.items():
        stored = {record["data"] for record in records if record["dataset"] == name}
        for reading in (source, *former_sources(source).values()) if stored else ():
            with suppress(InputError), warnings.catch_warnings(action="ignore"):
                data = reading.load(folder)
                if stored & {data.fingerprint, *former_fingerprints(data)}:
                    sources[name] = reading
                    break
        if sources[name] is not source:
            warn(f"{name} is read as by the release that began {results}; to read it afresh, choose another --out")
    return study.model_copy(update={"data": sources})
