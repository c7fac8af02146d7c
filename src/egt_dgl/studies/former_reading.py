"""A study that an earlier release began goes on with its tables read as they were then."""

import warnings
from contextlib import suppress
from pathlib import Path

from egt_dgl.compat.migrations import FORMER_READING, former_fingerprints
from egt_dgl.errors import InputError, warn
from egt_dgl.records.runs import read_records
from egt_dgl.studies.spec import Study


def with_stored_reading(study: Study, folder: Path, results: Path) -> Study:
    """Only where that reading, and not today's, gives the very data of the runs in `results`.

    `folder` holds the study file. Those releases' records have no checksum.
    """
    sources = dict(study.data)
    earlier = [record for record in read_records(results) if "checksum" not in record] if sources else []
    for name, source in study.data.items():
        stored = {record["data"] for record in earlier if record["dataset"] == name}
        for reading in (source, source.remembering(FORMER_READING)) if stored else ():
            with suppress(InputError), warnings.catch_warnings(action="ignore"):
                data = reading.load(folder)
                if stored & {data.fingerprint, *former_fingerprints(data)}:
                    sources[name] = reading
                    break
        if sources[name] is not source:
            warn(f"{name} is read as by the release that began {results}; to read it afresh, choose another --out")
    return study.model_copy(update={"data": sources})
