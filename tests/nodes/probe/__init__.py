"""A pack for the test server alone. Its one node runs a test function under ComfyUI's own executor."""

import functools
import importlib
import pickle
import runpy
import sys

import nodes


class Host:
    """What a test gets as `host`."""

    def __call__(self, node_id, /, **inputs):
        """Call a node, ours or stock, with its widgets' defaults for what is left out. Gives a tuple of outputs."""
        result = self.call(node_id, **inputs)
        return result["result"] if isinstance(result, dict) else getattr(result, "args", result)

    def call(self, node_id, /, **inputs):
        """The same, giving whatever the node returned."""
        node = nodes.NODE_CLASS_MAPPINGS[node_id]
        for name, (kind, *rest) in node.INPUT_TYPES().get("required", {}).items():
            options = rest[0] if rest else {}
            choices = kind if isinstance(kind, list) else options.get("options")
            if "default" in options or choices:
                inputs.setdefault(name, options["default"] if "default" in options else choices[0])
        return node.execute(**inputs) if hasattr(node, "define_schema") else getattr(node(), node.FUNCTION)(**inputs)

    def module(self, name):
        """A module of the pack as ComfyUI imported it, such as "hvdm_core" or "nodes.pictures"."""
        pack = next(key for key in sys.modules if key.endswith("ComfyUI-HVDM"))
        return importlib.import_module(f"{pack}.{name}")


@functools.cache
def functions(file, libraries):
    sys.path.append(libraries)  # For pytest alone: the nodes must get by on ComfyUI's own packages.
    try:
        return runpy.run_path(file)
    finally:
        sys.path.pop()


class Probe:
    RETURN_TYPES = ()
    FUNCTION = "run"
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": dict.fromkeys(("file", "function", "arguments", "libraries"), ("STRING",))}

    @classmethod
    def IS_CHANGED(cls, **_):
        return float("nan")

    def run(self, file, function, arguments, libraries):
        try:
            functions(file, libraries)[function](host=Host(), **pickle.loads(bytes.fromhex(arguments)))
        except Exception:
            raise
        except BaseException as failure:  # pytest's own failures would end the server's worker.
            raise AssertionError(repr(failure)).with_traceback(failure.__traceback__) from None
        return ()


NODE_CLASS_MAPPINGS = {"Probe": Probe}
