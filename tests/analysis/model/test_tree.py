from weightsmith.analysis.inspect.inspection import inspect_model
from weightsmith.tests.analysis.models import write_model


def test_only_layers_that_are_alike_are_folded(tmp_path):
    tensors = {f"layers.{n}.w": (4 if n in (2, 10) else 2,) for n in range(12)}
    (layers,) = inspect_model(write_model(tmp_path, tensors)).modules
    folded = [(x.name, x.repeats, x.params) for x in layers.children]
    assert folded == [("0-1,3-9,11", 10, 2), ("2,10", 2, 4)]


def test_a_name_may_be_both_a_tensor_and_a_module_at_any_depth(tmp_path):
    tensors = {"a": (1,), "a.b": (2,), "c" + ".c" * 2000: (4,)}
    report = inspect_model(write_model(tmp_path, tensors))
    assert [module.params for module in report.modules] == [3, 4]
    assert inspect_model(tmp_path).cached
