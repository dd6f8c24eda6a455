"""A Triton backend in Python that stands in for `onnxruntime`, which NVIDIA's wheel lacks.

It runs in Triton's own environment, and imports nothing of Slidemeter's.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

FP32_FILE = "model.onnx"


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        folder = Path(arguments["model_repository"], arguments["model_version"])
        file = config["default_model_filename"] or FP32_FILE
        # An int8 form may name weights in the fp32 one, so both are checked.
        keys = {file: "int8_sha256", FP32_FILE: "sha256"}
        graphs = {name: (folder / name).read_bytes() for name in keys}
        for name, key in keys.items():
            stated = config["parameters"].get(key, {}).get("string_value")
            if stated != hashlib.sha256(graphs[name]).hexdigest():
                raise triton.TritonModelException(f"{name} lacks the SHA-256 in its configuration")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["SLIDEMETER_INSTANCE_THREADS"])
        options.inter_op_num_threads, options.enable_mem_pattern = 1, False
        shared = [FP32_FILE], [graphs[FP32_FILE]], [len(graphs[FP32_FILE])]
        options.add_external_initializers_from_files_in_memory(*shared)
        providers = ["CPUExecutionProvider"]
        self._session = onnxruntime.InferenceSession(graphs[file], options, providers)
        found = self._session.get_inputs(), self._session.get_outputs()
        for tensors, (listed,) in zip(found, (config["input"], config["output"]), strict=True):
            kind = f"tensor({listed['data_type'].removeprefix('TYPE_').lower()})"
            kind = kind.replace("fp32", "float")
            wanted = [(listed["name"], kind, len(listed["dims"]) + 1)]
            if [(each.name, each.type, len(each.shape)) for each in tensors] != wanted:
                raise triton.TritonModelException(f"{file} does not match {wanted}")
        self._input, self._output = config["input"][0]["name"], config["output"][0]["name"]

    def execute(self, requests: list[Any]) -> list[Any]:
        """Answer requests one by one: on a CPU, a batch gains nothing and spills the cache."""
        responses = []
        for request in requests:
            image = triton.get_input_tensor_by_name(request, self._input).as_numpy()
            (maps,) = self._session.run(None, {self._input: np.ascontiguousarray(image)})
            responses.append(triton.InferenceResponse([triton.Tensor(self._output, maps)]))
        return responses
