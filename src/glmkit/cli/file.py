"""The options that say how the data are read, and the choice between memory and a stream."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from glmkit.errors import InputError, needing_dask, reading, shown
from glmkit.files import refuse_overwriting

# Bytes of a file past which it is streamed. In memory it would take about ten times as much.
LARGE, LARGE_ZIPPED = 100_000_000, 25_000_000


@Parameter(name="*", group="Reading the file")
@dataclass(frozen=True, kw_only=True)
class File:
    sheet: str | None = None
    """The sheet's name, where a workbook has several tables."""
    encoding: str | None = None
    """The encoding of a text file that is not UTF-8, such as gbk or cp1252."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where numbers such as 1,234 leave it unclear."""
    na: Literal["missing", "label"] | None = None
    """What NA means in a column of text."""
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year, where dates such as 01/02/2024 leave it unclear."""
    text: tuple[str, ...] = ()
    """A column to take as labels just as they are written. Give it once for each."""
    totals: Literal["none"] | None = None
    """Say that every row is an observation, even one that looks like a total."""
    stream: Annotated[bool | None, Parameter(negative="--no-stream")] = None
    """Whether to read it a block at a time, as a folder, a pattern or a large file otherwise is."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers see the files at the same paths."""

    @contextmanager
    def open(
        self, path: Path, outputs: Mapping[str, Path | None], needs_memory: bool = False
    ) -> Iterator[Any]:
        from glmkit import glm  # noqa: F401 (what it needs loads fastest this way)
        from glmkit.tables.files import open_file
        from glmkit.tables.options import Options
        from glmkit.tables.scan import Scan

        options = Options(
            self.encoding, self.sheet, self.decimal, self.na, self.dates, self.text, self.totals
        )
        if not self._streams(path, needs_memory):
            refuse_overwriting([("the data", path)], outputs)
            yield open_file(path, options)
            return
        if str(path) == "-":
            raise InputError("Standard input cannot be streamed. Save it to a file.")
        scan = Scan.of([str(path)], options)
        refuse_overwriting(
            [("the data", fingerprint.path) for fingerprint in scan.files()], outputs
        )
        with ExitStack() as closing:
            yield replace(scan, cluster=self._cluster(closing)) if self.scheduler else scan

    def _streams(self, path: Path, needs_memory: bool) -> bool:
        from glmkit.tables.compression import decompressed, plain_name
        from glmkit.tables.files import kind_of
        from glmkit.tables.folders import is_pattern

        if self.scheduler and self.stream is False:
            raise InputError("--scheduler leaves the data on its workers. Leave out --no-stream.")
        if self.scheduler or self.stream is not None:
            return self.stream is not False
        with suppress(OSError, RuntimeError, ValueError):  # the reader will say what is wrong
            if not (path := path.expanduser()).is_file():
                whole = needs_memory and kind_of(b"", path.name)  # memory can take a Parquet folder
                return (path.is_dir() and not whole) or (
                    not path.exists() and is_pattern(str(path))
                )
            with reading(path.name), path.open("rb") as file:
                zipped = (stream := decompressed(file)) is not file
                kind, size = kind_of(stream.read(16), plain_name(path.name)), path.stat().st_size
            able = kind is None or (kind == "Parquet" and not zipped)
            return able and not needs_memory and size > (LARGE_ZIPPED if zipped else LARGE)
        return False

    def _cluster(self, closing: ExitStack) -> Any:
        with needing_dask():
            from distributed import Client

            from glmkit.execution.cluster import Cluster
        # After Ctrl-C it would report, with a traceback, each wait that the client abandons.
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)
        try:
            return Cluster(closing.enter_context(Client(self.scheduler, timeout=10)))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"No Dask scheduler answers at {shown(self.scheduler)} ({str(error).rstrip('.')}). "
                "Give its address as it prints it, such as tcp://127.0.0.1:8786."
            ) from None
