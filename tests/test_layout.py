"""The package stays easy to find one's way in."""

import ast
import collections

from helpers import ROOT

MODULES = sorted((ROOT / "jboost").rglob("*.py"))


def test_no_two_classes_share_a_name():
    places = collections.defaultdict(list)
    for path in MODULES:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(str(path.relative_to(ROOT)))
    assert "Params" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_no_folder_has_more_than_20_modules():
    counts = collections.Counter(path.parent for path in MODULES if path.name != "__init__.py")
    assert counts.most_common(1)[0][1] <= 20, counts.most_common(3)
