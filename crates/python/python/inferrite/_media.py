"""What metadata, bundles and frames share."""

from . import _native


def require_media() -> None:
    if not hasattr(_native, "FrameConverter"):
        raise NotImplementedError("this build of Inferrite does not have the feature `media`")
