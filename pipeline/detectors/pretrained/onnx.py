"""`onnx:FILE`: a graph with one image input, run by ONNX Runtime on the CPU."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gengap.pipeline.common.errors import GengapError, UnknownNameError
from gengap.pipeline.detectors.methods import Method, ResolvedOptions
from gengap.pipeline.detectors.pretrained import outputs, probing, weights
from gengap.pipeline.detectors.pretrained.network import ClassifierOptions, PretrainedClassifier
from gengap.pipeline.detectors.pretrained.preprocessing import Preprocessing

_INPUT_DTYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}


class OnnxOptions(ClassifierOptions):
    output: str | None = None  # the name of the output tensor, for a graph with several


class OnnxGraph:
    """Maps N x 3 x H x W floats to N x output_count, for any input layout, dtype and batch size."""

    def __init__(self, path: Path, output_name: str | None) -> None:
        self._path, self._sessions = path, dict[tuple[int, int], Any]()
        inputs = self._get_session().get_inputs()
        output_names = [output.name for output in self._get_session().get_outputs()]
        shape = inputs[0].shape if len(inputs) == 1 else []
        lengths = [axis if isinstance(axis, int) and axis > 0 else None for axis in shape]
        channel_axis = _find_channel_axis(lengths)
        if channel_axis is None or inputs[0].type not in _INPUT_DTYPES:
            actual = "; ".join(f"{item.name}, a {item.type} of {item.shape}" for item in inputs)
            raise GengapError(
                f"{path} must have one input, N x 3 x H x W or N x H x W x 3, but has: {actual}."
            )
        if output_name is None and len(output_names) > 1:
            raise GengapError(
                f"{path} returns {', '.join(output_names)}. Select one with the option `output`."
            )
        if output_name not in (None, *output_names):
            raise UnknownNameError("output", str(output_name), output_names)
        self._input_name, self._output_name = inputs[0].name, output_name or output_names[0]
        self._channel_axis, self._batch_size = channel_axis, lengths[0]
        self.input_dtype = _INPUT_DTYPES[inputs[0].type]
        self.input_size = lengths[2:] if channel_axis == 1 else lengths[1:3]  # None if symbolic

    def __call__(self, crops: Tensor) -> Tensor:
        if self.input_dtype is np.uint8:
            crops = (crops * 255).round()
        inputs = crops.detach().cpu().movedim(1, self._channel_axis).numpy()
        batch_size, results = self._batch_size or len(inputs), []
        for start in range(0, len(inputs), batch_size):
            # `np.resize` repeats images to fill a fixed batch size.
            batch = np.resize(inputs[start : start + batch_size], (batch_size, *inputs.shape[1:]))
            try:
                feed: dict[str, Any] = {
                    self._input_name: batch.astype(self.input_dtype, copy=False)
                }
                [result] = self._get_session().run([self._output_name], feed)
            except Exception as error:  # ONNX Runtime's exceptions have no common base class
                raise GengapError(f"{self._path} cannot score {batch.shape}: {error}") from error
            results.append(np.asarray(result, np.float32).reshape(batch_size, -1))
        return torch.from_numpy(np.concatenate(results)[: len(crops)])

    def _get_session(self) -> Any:
        """Return this process's session: a session's threads do not survive a fork."""
        thread_count = torch.get_num_threads()
        if (key := (os.getpid(), thread_count)) not in self._sessions:
            try:
                import onnxruntime
            except ImportError as error:
                raise GengapError('ONNX models need: pip install ".[onnx]"') from error
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = thread_count, 4
            try:
                self._sessions[key] = onnxruntime.InferenceSession(
                    self._path, options, providers=["CPUExecutionProvider"]
                )
            except Exception as error:
                raise GengapError(f"{self._path} is not a valid ONNX model: {error}") from error
        return self._sessions[key]


class OnnxClassifier(PretrainedClassifier):
    libraries = ("onnxruntime",)
    has_gradient = False


class OnnxMethod(Method):
    options_type = OnnxOptions
    scorer_type = OnnxClassifier

    def is_local(self, options: Mapping[str, Any]) -> bool:
        return True

    def resolve_options(
        self, detector_options: Mapping[str, Any], study_options: Mapping[str, Any], directory: Path
    ) -> ResolvedOptions:
        options, path = self.validate_options(detector_options), self._resolve_path(directory)
        assert isinstance(options, OnnxOptions)
        graph = OnnxGraph(path, options.output)
        if graph.input_dtype is np.uint8 and (options.mean or options.std):
            raise GengapError(
                f"{self.name} has a uint8 input, which cannot hold normalised values: such a graph "
                "normalises its input itself. Remove the options `mean` and `std`."
            )
        options = options.model_copy(update=self._resolve_framing(graph, options))
        preprocessing = options.apply_to(Preprocessing())

        def compute_outputs(pixels: Tensor) -> Tensor:
            return graph(preprocessing.extract_crops(pixels).flatten(0, 1))

        probe_outputs = compute_outputs(probing.make_probe_images())
        labels = outputs.make_numbered_labels(probe_outputs.shape[1])
        inferred: dict[str, Any] = {}
        if not (options.fake or options.real):
            is_single = len(labels) == 1
            inferred |= (
                {"fake": [0]} if is_single else outputs.infer_classes_from_labels(labels, self.name)
            )
        if not options.scale:
            inferred["scale"] = probing.infer_output_scale(
                self.name, probe_outputs, compute_outputs
            )
        options = options.model_copy(update=inferred)
        outputs.OutputMapping.from_options(options, labels)  # validates `fake` and `real`
        return ResolvedOptions(options, weights.hash_files(path, *_find_external_data(path)))

    def build_scorer(self, resolved: ResolvedOptions, directory: Path) -> OnnxClassifier:
        options = resolved.options
        assert isinstance(options, OnnxOptions)
        graph = OnnxGraph(self._resolve_path(directory), options.output)
        preprocessing = options.apply_to(Preprocessing())
        probe_crop = preprocessing.extract_crops(probing.make_probe_images()[:1])[0, :1]
        labels = outputs.make_numbered_labels(graph(probe_crop).shape[1])
        return OnnxClassifier(preprocessing, graph, labels, options)

    def _resolve_path(self, directory: Path) -> Path:
        return weights.resolve_file(self.name.partition(":")[2], directory)

    def _resolve_framing(self, graph: OnnxGraph, options: OnnxOptions) -> dict[str, Any]:
        """Return `size` and `framing`: by default, resize for a fixed input size, else "whole"."""
        height, width = graph.input_size
        if height != width:
            raise GengapError(
                f"{self.name} takes {width} x {height} pixels. Export it with a square or a "
                "dynamic input size."
            )
        if height and options.size not in (None, height):
            raise GengapError(f"{self.name} takes {height} pixels, not size = {options.size}.")
        size = options.size or height
        return {"size": size, "framing": options.framing or ("resize" if size else "whole")}


def _find_channel_axis(lengths: list[int | None]) -> int | None:
    """Return 1 or 3. A symbolic axis can hold the channels; ONNX's convention is axis 1."""
    if len(lengths) != 4:
        return None
    if lengths[1] != 3 and lengths[3] != 3 and {lengths[1], lengths[3]} & {1, 2, 4}:  # not RGB
        return None
    return next((axis for length in (3, None) for axis in (1, 3) if lengths[axis] == length), None)


def _find_external_data(path: Path) -> list[Path]:
    """Return the files that hold the graph's large tensors, as torch's exporter writes them."""
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
    return sorted({path.parent / entry.value for entry in entries if entry.key == "location"})
