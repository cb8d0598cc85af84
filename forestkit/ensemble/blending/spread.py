from typing import NamedTuple, Any
class Spread(NamedTuple):
    tree_set: Any
    calibration: Any
