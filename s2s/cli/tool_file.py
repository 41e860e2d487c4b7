"""The functions in a user's Python file."""

import inspect
import sys
import traceback
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from itertools import count
from pathlib import Path

from s2s.client.tools import Function
from s2s.contracts import S2SError

_NUMBERS = count()


def read_tools(path: Path) -> list[Function]:
    """What its `__all__` lists, or else the functions that it defines under public names."""
    if not path.is_file():
        raise S2SError(f"Cannot read {path}: there is no such file.")
    own_name = f"s2s_tool_file_{next(_NUMBERS)}"  # the file's name may be a library's, such as calendar.py
    loader = SourceFileLoader(own_name, file := str(path.resolve()))
    spec = spec_from_loader(own_name, loader)
    assert spec
    sys.modules[own_name] = module = module_from_spec(spec)
    sys.path.append(str(Path(file).parent))  # for the files beside it
    try:
        exec(loader.source_to_code(loader.get_data(file), file), vars(module))  # no __pycache__ is left
        names = getattr(module, "__all__", None)
        tools = [getattr(module, name) for name in names or ()]
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        where = f", line {lines[-1]}" if lines else ""
        raise S2SError(f"Cannot load {path}{where}: {type(error).__name__}: {error}") from error
    if names is None:
        public = (value for name, value in vars(module).items() if not name.startswith("_"))
        own = (each for each in public if getattr(each, "__module__", None) == own_name)
        tools = list(dict.fromkeys(each for each in own if inspect.isfunction(inspect.unwrap(each))))
    if not tools:
        raise S2SError(f"{path} defines no public function to offer as a tool.")
    return tools
