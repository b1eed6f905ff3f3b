"""How the trees of different rounds add up. `plain.py` has the interface, and `dart.py` the one other booster."""

from jboost._config.params import Params
from jboost._train.boosters.dart import Dart
from jboost._train.boosters.plain import Booster


def booster_for(params: Params) -> Booster:
    return Dart.of(params) if "DART" in params._features else Booster()
