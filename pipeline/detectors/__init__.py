"""The registry of detection methods."""

from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.detectors import custom
from gengap.pipeline.detectors.base import Detector
from gengap.pipeline.detectors.convnet import ConvNet
from gengap.pipeline.detectors.dct import DCT
from gengap.pipeline.detectors.methods import BuiltInMethod, Method
from gengap.pipeline.detectors.npr import NPR
from gengap.pipeline.detectors.pretrained import released
from gengap.pipeline.detectors.pretrained.huggingface import HuggingFaceMethod
from gengap.pipeline.detectors.pretrained.onnx import OnnxMethod
from gengap.pipeline.detectors.probe import Probe
from gengap.pipeline.detectors.resnet import ResNet
from gengap.pipeline.detectors.scout.detector import Scout
from gengap.pipeline.detectors.small_cnn import SmallCNN
from gengap.pipeline.detectors.spectral import Spectral
from gengap.pipeline.detectors.tracer import Tracer

DETECTORS: dict[str, type[Detector]] = {
    "spectral": Spectral,
    "small-cnn": SmallCNN,
    "dct": DCT,
    "npr": NPR,
    "probe": Probe,
    "resnet18": ResNet,
    "tracer": Tracer,
    "convnet": ConvNet,
    "scout": Scout,
}
_SCHEMES: dict[str, type[Method]] = {
    "hf": HuggingFaceMethod,
    "onnx": OnnxMethod,
    custom.OBJECT_PREFIX: custom.InMemoryMethod,
}


def get_method(name: str) -> Method:
    """Return the method called `name`, without loading any code or weights."""
    if name in DETECTORS:
        return BuiltInMethod(name, DETECTORS[name])
    scheme, separator, model_name = name.partition(":")
    if scheme == "released" and separator:
        return released.get_released_method(model_name, DETECTORS)
    if separator:
        return _SCHEMES.get(scheme, custom.ImportedMethod)(name)
    message = format_unknown_name("detector", name, [*DETECTORS, *released.RELEASED_NAMES])
    raise GengapError(
        f"{message} Name your own as my_module:MyDetector, hf:OWNER/NAME or onnx:FILE."
    )
