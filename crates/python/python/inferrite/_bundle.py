"""`Bundle`: a file of several models."""

import os
from pathlib import Path
from typing import Any

from . import _native
from ._engine import Engine
from ._media import require_media


class Bundle:
    """A file of several models, such as MediaPipe's `.task`.

    A model's `name` may lack its folder and its extension if no other then has it. `None` is the only model.

    Args:
        bundle: The file's path, or its contents. A file is opened anew for each model that is asked for.
    """

    def __init__(self, bundle: str | os.PathLike[str] | bytes | bytearray | memoryview) -> None:
        require_media()
        self._source = (
            bytes(bundle) if isinstance(bundle, bytes | bytearray | memoryview) else Path(bundle).absolute()
        )
        self._models = _native.bundle_models(self._source)

    @property
    def models(self) -> list[str]:
        """The names of the models, with those of inner bundles. They are text, and no paths to open."""
        return list(self._models)

    def engine(self, name: str | None = None, **settings: Any) -> Engine:
        """An engine for one of the models. The settings are the arguments of `Engine`."""
        return Engine(self.read(name), **settings)

    def read(self, name: str | None = None) -> bytes:
        """The file of one of the models, which `Interpreter` takes as its `model_content`."""
        return _native.read_from_bundle(self._source, name)

    def __repr__(self) -> str:
        return f"<inferrite.Bundle of {self._models}>"
